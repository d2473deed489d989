//! Words for the codes in an ACL. A code that has none is shown as its number.

use clap::ValueEnum;
use millrace_client::Acl;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
}

impl Operation {
    /// Those that mean something for a type of resource.
    pub fn of(resource_type: i8) -> &'static [Self] {
        use Operation::*;
        match resource_type {
            Acl::TOPIC => &[
                All,
                Read,
                Write,
                Create,
                Delete,
                Alter,
                Describe,
                DescribeConfigs,
                AlterConfigs,
            ],
            Acl::GROUP => &[All, Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Acl::TRANSACTIONAL_ID => &[All, Write, Describe],
            _ => &[
                All,
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
        }
    }

    /// Those whose allowance allows this one too.
    pub fn implied_by(self) -> &'static [Self] {
        match self {
            Self::Describe => &[Self::Read, Self::Write, Self::Delete, Self::Alter],
            Self::DescribeConfigs => &[Self::AlterConfigs],
            _ => &[],
        }
    }
}

pub fn operation(code: i8) -> String {
    let mut all = Operation::value_variants().iter();
    let known = all.find(|&&each| each as i8 == code);
    (known.and_then(Operation::to_possible_value))
        .map_or(code.to_string(), |value| value.get_name().to_owned())
}

pub fn resource(code: i8) -> String {
    let words = [
        (Acl::TOPIC, "topic"),
        (Acl::GROUP, "group"),
        (Acl::CLUSTER, "cluster"),
        (Acl::TRANSACTIONAL_ID, "transactional-id"),
    ];
    word(code, &words)
}

pub fn pattern(code: i8) -> String {
    word(
        code,
        &[(Acl::LITERAL, "literal"), (Acl::PREFIXED, "prefixed")],
    )
}

pub fn permission(code: i8) -> String {
    word(code, &[(Acl::ALLOW, "allow"), (Acl::DENY, "deny")])
}

fn word(code: i8, words: &[(i8, &str)]) -> String {
    let known = words.iter().find(|each| each.0 == code);
    known.map_or(code.to_string(), |each| each.1.to_owned())
}

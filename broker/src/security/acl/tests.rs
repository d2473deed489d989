//! The table against the rules, written out plainly.

use std::collections::BTreeSet;

use millrace_proto::stored::metadata::{self as stored, record::Change};

use super::binding::{Operation, PatternType, Permission, ResourceType};
use super::host::Host;
use super::table::{Finding, Question};
use super::{Acl, Acls};

const OPERATIONS: [Operation; 6] = {
    use Operation::*;
    [Read, Write, Describe, DescribeConfigs, AlterConfigs, All]
};

/// From so few letters that names are often each other's prefixes. Two share their first byte.
fn name(rng: &mut fastrand::Rng) -> String {
    let letters = (0..rng.usize(1..4)).map(|_| rng.choice(['a', 'b', 'é', 'è', '*']));
    letters.flatten().collect()
}

fn random_acl(rng: &mut fastrand::Rng) -> Acl {
    let principals = [
        "User:al",
        "User:alice",
        "User:*",
        "Group:al",
        "Z:al",
        "User:",
    ];
    let record = stored::Acl {
        resource_type: rng.i32(2..=3),
        resource_name: name(rng),
        pattern_type: rng.i32(3..=4),
        principal: rng.choice(principals).unwrap().to_owned(),
        host: rng
            .choice(["*", "10.0.0.1", "10.0.0.2"])
            .unwrap()
            .to_owned(),
        operation: rng.choice(OPERATIONS).unwrap() as i32,
        permission: rng.choice([2, 3, 3]).unwrap(),
    };
    Acl::new(&record).unwrap()
}

/// For the user `al` at 10.0.0.1, and a topic.
fn by_the_rules(all: &BTreeSet<Acl>, wanted: Operation, name: &str) -> Finding {
    use Operation::*;
    let findings = all.iter().map(|Acl { pattern, entry }| {
        let applies = match pattern.form {
            PatternType::Literal => [name, "*"].contains(&&*pattern.name),
            PatternType::Prefixed => name.starts_with(&*pattern.name),
        };
        let is_own = ["User:al", "User:*"].contains(&&*entry.principal)
            && ["10.0.0.1", "*"].contains(&&*entry.host.text);
        let names_it = [wanted, All].contains(&entry.operation);
        let implies_it = [
            (Read, Describe),
            (Write, Describe),
            (AlterConfigs, DescribeConfigs),
        ]
        .contains(&(entry.operation, wanted));
        match entry.permission {
            _ if !applies || pattern.kind != ResourceType::Topic => Finding::NoAcl,
            Permission::Deny if is_own && names_it => Finding::Denied,
            Permission::Allow if is_own && (names_it || implies_it) => Finding::Allowed,
            _ => Finding::NotAllowed,
        }
    });
    findings.max().unwrap_or(Finding::NoAcl)
}

fn question(operation: Operation) -> Question<'static> {
    Question {
        user: "al",
        address: [10, 0, 0, 1].into(),
        operation,
        kind: ResourceType::Topic,
    }
}

#[test]
fn the_table_finds_what_the_rules_say_as_acls_come_and_go() {
    let mut findings = BTreeSet::new();
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut acls, mut all) = (Acls::default(), BTreeSet::<Acl>::new());
        for _ in 0..80 {
            let old = rng.choice(all.iter()).filter(|_| rng.u8(..4) == 0).cloned();
            let acl = old.unwrap_or_else(|| random_acl(&mut rng));
            assert_eq!(acls.contains(&acl), all.contains(&acl));
            if all.remove(&acl) {
                acls.remove(&acl.record());
            } else {
                acls.add(&acl.record());
                all.insert(acl);
            }
            let (operation, name) = (OPERATIONS[rng.usize(..5)], name(&mut rng));
            let finding = acls.find(question(operation), &name);
            assert_eq!(finding, by_the_rules(&all, operation, &name), "seed {seed}");
            findings.insert(finding);

            // No ACL has a `z`, so it makes a name that only prefixes and the wildcard match.
            let names = all.iter().map(|acl| &acl.pattern.name);
            let names = names.flat_map(|name| [name.to_string(), format!("{name}z")]);
            let mut names = names.chain(["z".to_owned()]);
            let some = names.any(|name| acls.find(question(operation), &name) == Finding::Allowed);
            let unnamed = acls.find(question(operation), "") == Finding::Allowed;
            let found = unnamed || acls.allows_some(question(operation));
            assert_eq!(found, some, "seed {seed}");
        }
        let mut restored = Acls::default();
        for change in acls.records() {
            let Change::Acl(record) = change else {
                panic!("{change:?}");
            };
            restored.add(&record);
        }
        assert_eq!((&restored, restored.count), (&acls, all.len()));
    }
    assert_eq!(findings.len(), 4);
}

#[test]
fn a_host_is_an_address_in_any_spelling_or_a_range() {
    for (host, inside, outside) in [
        ("10.1.2.3", "::ffff:10.1.2.3", "10.1.2.2"),
        ("0:0:0:0:0:0:0:1", "::1", "0.0.0.1"),
        ("10.1.2.3/15", "10.0.255.255", "10.2.0.0"),
        ("0.0.0.0/0", "255.0.0.1", "::1"),
        ("2001:db8::/32", "2001:db8:ffff::1", "2001:db9::"),
        ("::/0", "ffff::", "10.0.0.1"),
    ] {
        let has = |client: &str| Host::new(host).has(client.parse().unwrap());
        assert_eq!((has(inside), has(outside)), (true, false), "{host}");
    }
    assert!(!Host::new("localhost").has([127, 0, 0, 1].into()));
    for broken in ["10.0.0.0/33", "10.0.0.0/", "name/8", "::ffff:10.0.0.0/104"] {
        assert!(Host::new(broken).is_broken_range(), "{broken}");
    }
}

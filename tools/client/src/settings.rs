//! The settings of topics and brokers.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use millrace_proto::NodeId;

use crate::metadata::topic_subject;
use crate::{Client, Error, Result};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// What settings belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope<'a> {
    Topic(&'a str),
    Node(NodeId),
    /// The defaults of every node. Only those that have been set are listed.
    Cluster,
}

/// Where a value comes from. An earlier one overrides a later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Topic,
    Node,
    Cluster,
    StartUp,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
    pub source: Source,
    /// Whether it takes a restart to change it.
    pub is_read_only: bool,
}

impl Scope<'_> {
    fn resource(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (TOPIC_RESOURCE, name.to_owned().into()),
            Self::Node(node) => (BROKER_RESOURCE, node.to_string().into()),
            Self::Cluster => (BROKER_RESOURCE, StrBytes::default()),
        }
    }

    /// In words, such as `topic "orders"`.
    pub fn subject(self) -> String {
        match self {
            Self::Topic(name) => topic_subject(name),
            Self::Node(node) => format!("node {node}"),
            Self::Cluster => "the cluster".to_owned(),
        }
    }
}

impl Client {
    /// Every setting in effect on a topic, by name.
    pub fn topic_settings(&mut self, name: &str) -> Result<Vec<Setting>> {
        self.settings(Scope::Topic(name))
    }

    /// By name.
    pub fn settings(&mut self, scope: Scope<'_>) -> Result<Vec<Setting>> {
        let (kind, name) = scope.resource();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        self.retry(|client| {
            let mut settings = Vec::new();
            for result in client.call_about(scope, &request)?.results {
                let message = result.error_message.as_deref();
                Error::check(result.error_code, message, || scope.subject())?;
                settings.extend(result.configs.iter().map(|config| Setting {
                    name: config.name.to_string(),
                    value: config.value.as_deref().map(str::to_owned),
                    source: match config.config_source {
                        1 => Source::Topic,
                        2 => Source::Node,
                        3 => Source::Cluster,
                        4 => Source::StartUp,
                        _ => Source::Default,
                    },
                    is_read_only: config.read_only,
                }));
            }
            settings.sort();
            Ok(settings)
        })
    }

    /// Sets each name to its value, or with `None` unsets it: all of them, or none.
    pub fn alter_settings(
        &mut self,
        scope: Scope<'_>,
        changes: &[(&str, Option<&str>)],
    ) -> Result<()> {
        let changes = changes.iter().map(|&(name, value)| {
            AlterableConfig::default()
                .with_name(name.to_owned().into())
                .with_config_operation(value.map_or(DELETE, |_| SET))
                .with_value(value.map(|value| value.to_owned().into()))
        });
        let (kind, name) = scope.resource();
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.retry(|client| {
            let result = client.call_about(scope, &request)?.responses.pop();
            let result = result.ok_or_else(|| Error::Unanswered(scope.subject()))?;
            let message = result.error_message.as_deref();
            Error::check(result.error_code, message, || scope.subject())
        })
    }

    /// A node's own settings are asked of that node.
    fn call_about<R: Request>(&mut self, scope: Scope<'_>, request: &R) -> Result<R::Response> {
        match scope {
            Scope::Node(node) => self.call_node(node, request),
            _ => self.call_any(i16::MAX, request),
        }
    }
}

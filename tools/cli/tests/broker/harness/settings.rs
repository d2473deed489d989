//! Reading and changing the settings of topics and brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::{Broker, text};

/// A type and a name.
pub type Resource<'a> = (i8, &'a str);
/// A setting's name, an operation and its value.
pub type Edit<'a> = (&'a str, i8, Option<&'a str>);

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const CLUSTER: Resource = (BROKER, "");

pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
pub const SUBTRACT: i8 = 3;

pub fn incremental(resources: &[(Resource, &[Edit])]) -> IncrementalAlterConfigsRequest {
    let config = |&(name, operation, value): &Edit| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(value.map(text))
    };
    let resources = resources.iter().map(|((kind, name), edits)| {
        AlterConfigsResource::default()
            .with_resource_type(*kind)
            .with_resource_name(text(name))
            .with_configs(edits.iter().map(config).collect())
    });
    IncrementalAlterConfigsRequest::default().with_resources(resources.collect())
}

impl Broker {
    pub fn edit(&self, resource: Resource, edits: &[Edit]) -> Result<(), (ResponseError, String)> {
        let mut reply = self.call(1, &incremental(&[(resource, edits)]));
        let reply = reply.responses.remove(0);
        assert_eq!(reply.error_code != 0, reply.error_message.is_some());
        match ResponseError::try_from_code(reply.error_code) {
            Some(error) => Err((error, reply.error_message.unwrap().to_string())),
            None => Ok(()),
        }
    }

    #[track_caller]
    pub fn set(&self, resource: Resource, name: &str, value: &str) {
        self.edit(resource, &[(name, SET, Some(value))]).unwrap();
    }

    #[track_caller]
    pub fn unset(&self, resource: Resource, name: &str) {
        self.edit(resource, &[(name, DELETE, None)]).unwrap();
    }

    /// With their synonyms. Empty if the resource is refused.
    pub fn settings(&self, (kind, name): Resource) -> Vec<DescribeConfigsResourceResult> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let mut reply = self.call(4, &request.with_include_synonyms(true));
        reply.results.remove(0).configs
    }

    /// A setting's value and its source, as `value@source`.
    #[track_caller]
    pub fn setting(&self, resource: Resource, name: &str) -> String {
        let mut entries = self.settings(resource).into_iter();
        let entry = entries.find(|entry| &*entry.name == name).expect(name);
        let value = entry.value.as_deref().unwrap_or("null");
        format!("{value}@{}", entry.config_source)
    }
}

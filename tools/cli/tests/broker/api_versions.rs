//! ApiVersions, and the page that lists the versions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use millrace_broker::api::APIS;
use millrace_client::decode_response;

use crate::harness::{Broker, assert_tables, text};

fn from(software: &str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text(software))
        .with_client_software_version(text("1.0"))
}

#[test]
fn every_version_lists_the_table_with_what_old_librdkafka_looks_for() {
    let broker = Broker::start();
    for version in broker.versions::<ApiVersionsRequest>() {
        let reply = broker.call(version, &from("test"));
        assert_eq!((reply.error_code, reply.api_keys.len()), (0, APIS.len()));
        for (key, wanted) in [
            (ApiKey::Produce, [0, 13]),
            (ApiKey::Fetch, [4, 18]),
            (ApiKey::ListOffsets, [1, 10]),
            (ApiKey::OffsetForLeaderEpoch, [2, 4]),
            (ApiKey::InitProducerId, [0, 5]),
        ] {
            let api = reply.api_keys.iter().find(|api| api.api_key == key as i16);
            let versions = api.map(|api| [api.min_version, api.max_version]);
            assert_eq!(versions, Some(wanted), "{key:?}");
        }
    }
    let reply = broker.call(3, &from("no spaces"));
    assert_eq!(reply.error_code, ResponseError::InvalidRequest.code());
}

#[test]
fn a_version_that_is_too_new_is_answered_in_the_oldest_layout() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let version_99 = b"\0\0\0\x0e\0\x12\0\x63\0\0\0\x07\0\0\0new";
    connection.write_bytes(version_99).unwrap();
    let frame = connection.read_frame().unwrap();
    let reply = decode_response::<ApiVersionsRequest>("", frame, 7, 0).unwrap();
    assert_eq!((reply.error_code, reply.api_keys[0].api_key), (35, 18));
    let again = connection.call_at(reply.api_keys[0].max_version, &from("test"));
    assert_eq!(again.unwrap().error_code, 0);
}

#[test]
fn the_manual_has_the_apis_of_this_build() {
    let mut apis = APIS.to_vec();
    apis.sort_by_key(|api| api.key);
    let rows = apis.iter().map(|api| {
        let (name, versions) = (ApiKey::try_from(api.key).unwrap(), &api.versions);
        let (first, last) = (versions.start(), versions.end());
        format!("| {name:?} | {} | {first} to {last} |", api.key)
    });
    let table = ("| API | Key | Versions |", rows.collect());
    assert_tables("compatibility.md", &[table]);
}

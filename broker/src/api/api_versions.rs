//! ApiVersions lists the table. From version 3 the client names its software, and learns the
//! features.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use millrace_shard::env::Env;

use super::{APIS, Api, Call};
use crate::Broker;

/// Clients pick their protocols by these, and each has the one level.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];
/// It must rise whenever the features change. Java's client ignores features of epoch 0.
const FEATURES_EPOCH: i64 = 1;

pub(crate) async fn handle<E: Env>(
    _broker: Rc<Broker<E>>,
    call: Call,
    request: ApiVersionsRequest,
) -> ApiVersionsResponse {
    let software = [
        &request.client_software_name,
        &request.client_software_version,
    ];
    if call.version >= 3 && !software.iter().all(|text| is_software_name(text)) {
        return ApiVersionsResponse::default()
            .with_error_code(ResponseError::InvalidRequest.code());
    }
    let mut apis: Vec<_> = APIS.iter().map(describe).collect();
    apis.sort_by_key(|api| api.api_key);
    let response = ApiVersionsResponse::default().with_api_keys(apis);
    if call.version < 3 {
        return response;
    }
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(level)
            .with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    response
        .with_supported_features(supported.into())
        .with_finalized_features_epoch(FEATURES_EPOCH)
        .with_finalized_features(finalized.into())
}

/// Tells a newer client which version to ask with. It goes out in version 0's layout.
pub(super) fn too_new() -> ApiVersionsResponse {
    let own = APIS
        .iter()
        .filter(|api| api.key == ApiKey::ApiVersions as i16);
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(own.map(describe).collect())
}

fn describe(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key)
        .with_min_version(*api.versions.start())
        .with_max_version(*api.versions.end())
}

/// Letters and digits, with dots and dashes only between them.
fn is_software_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '.' || c == '-')
}

//! ApiVersions lists the table. From version 3 the client names its software.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use millrace_shard::env::Env;

use super::{APIS, Api, Call};
use crate::Broker;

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
    ApiVersionsResponse::default().with_api_keys(apis)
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

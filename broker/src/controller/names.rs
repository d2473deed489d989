//! Kafka's rules for the names of topics, and for the ids of topics and clusters.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::command::Refusal;

/// Kafka's limit, which leaves room for a partition's number in a file name.
const MAX_NAME_BYTES: usize = 249;

pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let fault = if name.is_empty() {
        "the empty string is not allowed".to_owned()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.len() > MAX_NAME_BYTES {
        format!(
            "the length of '{name:.MAX_NAME_BYTES$}...' is longer than the max allowed length {MAX_NAME_BYTES}"
        )
    } else if !name.chars().all(allowed) {
        format!(
            "'{name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'"
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        ResponseError::InvalidTopicException,
        format!("Topic name is invalid: {fault}"),
    ))
}

/// Clients' metrics spell a dot as an underscore, so Kafka lets no two topics share this key.
pub fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}

/// A version 4 UUID, which no reserved id is. Its text does not start with a dash, as a flag does.
pub fn random_id(random: &mut dyn FnMut() -> u64) -> Uuid {
    const DASH: u8 = 62;
    loop {
        let bytes = Uuid::from_u64_pair(random(), random()).into_bytes();
        if bytes[0] >> 2 != DASH {
            return uuid::Builder::from_random_bytes(bytes).into_uuid();
        }
    }
}

//! A JSON object with long lists in it, written an item at a time so that the shard's clients run
//! in between.

use millrace_shard::env::Env;
use serde_json::Value;

use super::reply::{JSON, Reply};

#[derive(Default)]
pub(super) struct List(Vec<u8>);

impl List {
    pub async fn of(env: &impl Env, items: impl IntoIterator<Item = Value>) -> Self {
        let mut list = Self::default();
        for item in items {
            list.push(&item);
            env.yield_if_needed().await;
        }
        list
    }

    pub fn push(&mut self, item: &Value) {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        serde_json::to_writer(&mut self.0, item).expect("a value is JSON");
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// The fields of `head`, which is an object that has some, and then the lists.
pub(super) fn sheet<const N: usize>(head: &Value, lists: [(&str, List); N]) -> Reply {
    let mut bytes = serde_json::to_vec(head).expect("a value is JSON");
    bytes.pop();
    bytes.reserve_exact(
        lists
            .iter()
            .map(|(name, list)| name.len() + list.bytes() + 8)
            .sum(),
    );
    for (name, list) in lists {
        bytes.extend_from_slice(format!(",\"{name}\":[").as_bytes());
        bytes.extend_from_slice(&list.0);
        bytes.push(b']');
    }
    bytes.extend_from_slice(b"}\n");
    Reply::new(JSON, bytes)
}

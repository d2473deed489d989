//! Metrics, `/v1/stats`, the log, and the dashboard and alerts that rest on them.

mod bounds;
mod cluster;
mod counts;
mod deployed;
mod logs;
pub mod page;

use serde_json::Value;

use crate::groups::requests::{Member, commit};
use crate::harness::{Broker, Launch};
pub use page::Page;

fn launch() -> Launch {
    Launch::new().set_all(&[
        ("offsets.topic.num.partitions", "2"),
        ("group.initial.rebalance.delay.ms", "0"),
    ])
}

fn json(broker: &Broker, request: &str) -> Value {
    let (status, body) = broker.http_call(request, "");
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

#[track_caller]
fn store(coordinator: &Broker, member: &Member, offsets: &[(&str, i32, i64)]) {
    let errors = commit(coordinator, 8, &member.commit(offsets));
    assert_eq!(errors, vec![None; offsets.len()]);
}

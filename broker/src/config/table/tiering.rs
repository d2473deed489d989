//! The settings of tiered storage.

use super::{Boolean, Long, Setting, broker, topic};

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    broker("remote.log.manager.task.interval.ms", Long(1), "30000",
        "How often a leader looks for segments to upload, and for those that may leave its disk."),
    topic("remote.storage.enable", None, Boolean, "false",
        "Copy closed segments to the remote store. A compacted topic cannot have this."),
    topic("local.retention.ms", Some("log.local.retention.ms"), Long(-2), "-2",
        "How long a tiered topic's records stay on the disks. -2 is as `retention.ms`."),
    topic("local.retention.bytes", Some("log.local.retention.bytes"), Long(-2), "-2",
        "How much of a tiered partition stays on each disk. -2 is as `retention.bytes`."),
    topic("remote.copy.lag.ms", Some("log.remote.copy.lag.ms"), Long(-1), "0",
        "A closed segment is uploaded once it is this old. -1 is the local retention."),
    topic("remote.copy.lag.bytes", Some("log.remote.copy.lag.bytes"), Long(-1), "-1",
        "It is uploaded sooner if this much follows it. -1 is the local retention."),
    topic("remote.log.copy.disable", None, Boolean, "false",
        "Upload no more, and keep serving what the store has."),
    topic("remote.log.delete.on.disable", None, Boolean, "false",
        "Allow tiering to be turned off, which deletes the records that only the store has."),
];

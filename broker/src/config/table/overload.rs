//! The settings that bound what clients may take.

use super::{Int, Kind, Long, Setting, broker, int};

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    broker("socket.request.max.bytes", int(1), "104857600",
        "The largest request, up to a quarter of a shard's memory. A larger one closes its \
         connection."),
    broker("fetch.max.bytes", int(1024), "57671680",
        "The most record bytes in a fetch reply, whose first batch may be larger."),
    broker("connections.max.idle.ms", Long(-1), "600000",
        "Close a connection that has been idle this long. -1 is never."),
    broker("max.connections", int(0), "2147483647",
        "The most client connections that the node holds at once. Lowering it closes none. On \
         a running node it cannot be set below 4.").live(),
    broker("max.connections.per.ip", int(0), "2147483647",
        "The same for each IP address.").live(),
    broker("max.connections.per.ip.overrides", Kind::Text, "",
        "Addresses with a limit of their own, such as `10.0.0.7:200,[::1]:50`.").live(),
    broker("producer.id.eviction.ms", int(1), "300000",
        "How long an idempotent producer must have stored nothing in a partition before a shard \
         that is short of memory forgets it. A batch that it then sends again is stored twice."),
    broker("quota.window.num", Int(1, 1000), "11",
        "A client that has been quiet may use its quota for one less than this many windows at once."),
    broker("quota.window.size.seconds", Int(1, 3600), "1",
        "The length of such a window."),
];

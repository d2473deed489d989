//! The limits that follow from `--memory` and `ulimit -n`, on the smallest node there is.

mod addresses;
mod descriptors;
mod state;
mod traffic;

use crate::harness::{Broker, Launch};

/// It has 4 MiB for each kind of state.
fn smallest(settings: &[(&str, &str)]) -> Broker {
    let launch = Launch::new().flag("shards", "1").flag("memory", "64MiB");
    launch.set_all(settings).start()
}

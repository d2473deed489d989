//! A topic's settings for tiered storage: what they come to, and which go together.

use millrace_shard::replicas::TierRules;

use super::{Layers, Overrides, typed};

/// For `local.retention.*`: the same as `retention.*`.
const AS_WHOLE: i64 = -2;

/// One of the two measures, time and size. `None` is no limit.
struct Measure {
    unit: &'static str,
    whole: Option<i64>,
    local: Option<i64>,
    /// As it is set.
    lag: i64,
}

pub fn is_tiered(overrides: &Overrides) -> bool {
    is_on(overrides, "remote.storage.enable")
}

/// For a switch that only a topic has.
fn is_on(overrides: &Overrides, name: &str) -> bool {
    overrides.get(name).is_some_and(|value| value == "true")
}

/// Kafka makes the loss of the remote records something that one has to ask for.
pub(super) fn check_change(old: &Overrides, new: &Overrides) -> Result<(), String> {
    match is_tiered(old) && !is_tiered(new) && !is_on(new, "remote.log.delete.on.disable") {
        true => Err("It is invalid to disable remote storage without deleting remote data. Set remote.log.copy.disable=true to keep it and upload no more, or remote.log.delete.on.disable=true to delete it.".to_owned()),
        false => Ok(()),
    }
}

impl<'a> Layers<'a> {
    fn measures(self, overrides: &'a Overrides) -> [Measure; 2] {
        ["ms", "bytes"].map(|unit| {
            let number = |name| typed::<i64>(&self.of_topic(&format!("{name}.{unit}"), overrides));
            let limit = |number| Some(number).filter(|&number| number >= 0);
            let whole = limit(number("retention"));
            Measure {
                unit,
                whole,
                local: match number("local.retention") {
                    AS_WHOLE => whole,
                    own => limit(own),
                },
                lag: number("remote.copy.lag"),
            }
        })
    }

    pub(super) fn tier_rules(self, overrides: &'a Overrides) -> Option<TierRules> {
        let [time, size] = is_tiered(overrides).then(|| self.measures(overrides))?;
        let lag = |of: &Measure| Some(of.lag).filter(|&lag| lag >= 0).or(of.local);
        // A record's time may be ahead of the clock, and no size is below 0.
        let is_at_once = time.lag == 0 || lag(&time).or(lag(&size)).is_none();
        Some(TierRules {
            copies: !is_on(overrides, "remote.log.copy.disable"),
            local_ms: time.local,
            local_bytes: size.local.map(i64::unsigned_abs),
            lag_ms: lag(&time),
            lag_bytes: if is_at_once {
                Some(0)
            } else {
                lag(&size).map(i64::unsigned_abs)
            },
        })
    }

    pub(super) fn check_tiering(self, overrides: &'a Overrides) -> Result<(), String> {
        if !is_tiered(overrides) {
            return Ok(());
        }
        if self.config.remote_store.is_none() {
            return Err("Tiered storage is off, so remote.storage.enable must be false. Start every node with --remote-store.".to_owned());
        }
        if self
            .of_topic("cleanup.policy", overrides)
            .contains("compact")
        {
            return Err("Remote log storage only supports topics with cleanup.policy=delete: a compacted topic cannot be tiered.".to_owned());
        }
        for Measure {
            unit,
            whole,
            local,
            lag,
        } in self.measures(overrides)
        {
            if let Some(whole) = whole.filter(|&whole| local.is_none_or(|local| local > whole)) {
                return Err(format!(
                    "Invalid value {} for configuration local.retention.{unit}: it must not keep more than retention.{unit}, which is {whole}",
                    local.unwrap_or(-1)
                ));
            }
            if let Some(local) = local.filter(|&local| lag > local) {
                return Err(format!(
                    "Invalid value {lag} for configuration remote.copy.lag.{unit}: it must not be above the local retention, which is {local}"
                ));
            }
            if local != whole && is_on(overrides, "remote.log.copy.disable") {
                return Err(format!(
                    "With remote.log.copy.disable=true no record leaves the disk, so local.retention.{unit} must be -2 or the same as retention.{unit}."
                ));
            }
        }
        Ok(())
    }
}

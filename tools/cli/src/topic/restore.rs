//! `topic restore`: makes a topic again from the remote store.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use millrace_proto::TopicId;
use serde_json::{Value, json};

use super::parse_name;
use crate::cluster::{Admin, Call, GIVE_ADMIN};
use crate::confirm::Confirm;
use crate::remote::{Remote, counted, parse_address, size, table};
use crate::settings::parse_setting;

/// The node gives up a little sooner.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    topic: String,
    /// Its id, where the store has several topics of that name
    #[arg(long, allow_hyphen_values = true)]
    id: Option<TopicId>,
    /// Replicas of each partition [default: as it had, or as many as there are nodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting in place of the stored one, such as retention.ms=-1
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    /// Show what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
    /// The HTTP port of any of the cluster's nodes
    #[arg(long, value_name = "HOST:PORT", env = "MILLRACE_CLIENT_ADMIN")]
    #[arg(default_value = "127.0.0.1:9644", value_parser = parse_address)]
    #[arg(help_heading = "Connection and output")]
    admin: String,
}

pub fn run(remote: &Remote, args: &Args) -> Result<()> {
    let admin = Admin {
        address: args.admin.clone(),
        advice: GIVE_ADMIN,
        timeout: remote.timeout.max(PATIENCE),
        security: remote.credentials.load()?,
    };
    let (name, path) = (&args.topic, format!("/v1/topics/{}/restore", args.topic));
    let ask = |id: Value, dry_run: bool| -> Result<(Value, String)> {
        let body = json!({
            "id": id,
            "replication_factor": args.replicas,
            "configs": BTreeMap::from_iter(args.settings.iter().cloned()),
            "dry_run": dry_run,
        });
        let answer: Value = admin.ask(Call::PostJson(&path, &body.to_string()))?;
        let plan = plan(&answer).with_context(|| admin.strange())?;
        Ok((answer, plan))
    };
    let (found, plan) = ask(json!(args.id.map(|id| id.to_string())), true)?;
    if args.dry_run {
        return remote.print(&found, || {
            format!("{plan}\n\nA dry run: nothing has changed")
        });
    }
    let cluster = found["from_cluster"].as_str().unwrap_or_default();
    let action =
        format!("restore topic {name:?}, and take its objects away from cluster {cluster}");
    args.confirm.ask_showing(&plan, &action)?;
    let (restored, plan) = ask(found["id"].clone(), false)?;
    remote.print(&restored, || format!("{plan}\n\nRestored topic {name:?}"))
}

fn plan(answer: &Value) -> Option<String> {
    let (mut rows, mut warnings) = (Vec::new(), String::new());
    for one in answer["partitions"].as_array()? {
        let numbers = ["partition", "start_offset", "end_offset"].map(|key| one[key].to_string());
        for doubt in doubts(one)? {
            warnings += &format!("\nwarning: partition {} {doubt}", one["partition"]);
        }
        rows.push(Vec::from_iter(
            numbers
                .into_iter()
                .chain([size(one["size_bytes"].as_u64()?)]),
        ));
    }
    let setting = |name: &str| Some(format!("{name}={}", answer["configs"][name].as_str()?));
    Some(format!(
        "{}\n\n{}, {} and {}{warnings}",
        table(&["PARTITION", "START", "END", "SIZE"], rows),
        counted(answer["replication_factor"].as_u64()?, "replica"),
        setting("retention.ms")?,
        setting("retention.bytes")?,
    ))
}

fn doubts(partition: &Value) -> Option<Vec<String>> {
    let mut doubts = Vec::from_iter(match partition["basis"].as_str()? {
        "indexes" => Some(
            "has no whole manifest, so trimmed records may be back, and its last segments gone"
                .to_owned(),
        ),
        "nothing" => Some("has nothing in the store, and starts again at offset 0".to_owned()),
        _ => None,
    });
    for gone in partition["missing"].as_array()? {
        let (first, last) = (&gone["start_offset"], gone["end_offset"].as_i64()? - 1);
        doubts.push(format!(
            "lacks offsets {first} to {last}, and a fetch of those fails"
        ));
    }
    Some(doubts)
}

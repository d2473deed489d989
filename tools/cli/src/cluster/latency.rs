//! `cluster latency`: one node's produce requests, stage by stage.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::http::{Admin, Call};
use crate::position::date;
use crate::remote::{Remote, table};

#[derive(Deserialize, Serialize)]
struct Report {
    answered_by: i32,
    recent: Figures,
    since_start: Figures,
}

#[derive(Deserialize, Serialize)]
struct Figures {
    requests: u64,
    stages: Vec<Stage>,
    slowest: Vec<Slow>,
}

#[derive(Deserialize, Serialize)]
struct Stage {
    stage: String,
    mean_us: u64,
    p50_us: u64,
    p90_us: u64,
    p99_us: u64,
    p999_us: u64,
    max_us: u64,
}

#[derive(Deserialize, Serialize)]
struct Slow {
    time_ms: i64,
    topic: Option<String>,
    partition: i32,
    queue_us: u64,
    hop_us: u64,
    disk_us: u64,
    replication_us: u64,
    reply_us: u64,
    total_us: u64,
}

pub(super) fn show(remote: &Remote, admin: &Admin, since_start: bool) -> Result<()> {
    let report: Report = admin.ask(Call::Get("/v1/latency"))?;
    let (figures, period) = match since_start {
        true => (&report.since_start, "since it started"),
        false => (&report.recent, "in the last one to two minutes"),
    };
    remote.print(&report, || {
        let (node, requests) = (report.answered_by, figures.requests);
        let title = format!("Node {node}: {requests} produce requests {period}");
        if requests == 0 {
            return title;
        }
        let (stages, slowest) = (stages(figures), slowest(figures));
        format!("{title}, in ms\n\n{stages}\n\nThe slowest:\n\n{slowest}")
    })
}

fn stages(figures: &Figures) -> String {
    let row = |s: &Stage| {
        let times = [s.mean_us, s.p50_us, s.p90_us, s.p99_us, s.p999_us, s.max_us];
        let name = s.stage.escape_debug().to_string();
        [name].into_iter().chain(times.map(ms)).collect()
    };
    let header = ["STAGE", "MEAN", "P50", "P90", "P99", "P99.9", "MAX"];
    table(&header, figures.stages.iter().map(row))
}

fn slowest(figures: &Figures) -> String {
    let row = |s: &Slow| {
        let topic = s.topic.as_deref().unwrap_or("(deleted)");
        let names = [
            date(s.time_ms),
            format!("{}/{}", topic.escape_debug(), s.partition),
        ];
        let times = [
            s.queue_us,
            s.hop_us,
            s.disk_us,
            s.replication_us,
            s.reply_us,
            s.total_us,
        ];
        names.into_iter().chain(times.map(ms)).collect()
    };
    let header = [
        "TIME",
        "PARTITION",
        "QUEUE",
        "HOP",
        "DISK",
        "REPLICATION",
        "REPLY",
        "TOTAL",
    ];
    table(&header, figures.slowest.iter().map(row))
}

fn ms(us: u64) -> String {
    format!("{:.3}", us as f64 / 1e3)
}

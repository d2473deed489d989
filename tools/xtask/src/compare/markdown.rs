//! The results as a page: the ratios and their targets first, then each workload's figures.

use clap::ValueEnum;

use super::Results;
use super::confirm::Confirmation;
use super::field::Kind;
use super::figures::{Outcome, Range, Standing, round_off};
use super::limits::Limit;
use super::sheet::{Row, Sheet, Target};
use super::targets::{Against, Bound, Verdict};

pub fn render(results: &Results) -> String {
    let machine = &results.machine;
    let kafka = results.kafka_version.as_ref();
    let mut parts = vec![
        "# Millrace beside Apache Kafka".to_owned(),
        format!(
            "`{}` wrote this on {}, in {} s, on {} CPUs ({}) with {} GiB and Linux {}.{}\n\
             A figure is the median over the rounds, with its range. `docs/benchmarks.md` gives \
             the method.",
            results.command,
            &results.date[.."2000-01-01".len()],
            results.seconds,
            machine.cpu_count,
            machine.cpu,
            machine.memory_gib,
            machine.kernel,
            kafka.map_or(String::new(), |version| format!(" Kafka is {version}.")),
        ),
    ];
    if results.debug_build {
        parts.push("**These are debug builds, so the figures mean nothing.**".to_owned());
    }
    let verdicts = results.workloads.iter().flat_map(|outcome| {
        outcome
            .verdicts
            .iter()
            .map(move |verdict| verdict_row(outcome, verdict))
    });
    let verdicts: Vec<_> = verdicts.collect();
    if !verdicts.is_empty() {
        let header = [
            "Workload",
            "Millrace's",
            "Over",
            "Ratio",
            "Target",
            "Result",
        ];
        parts.push(table(&header, verdicts));
    }
    parts.extend(results.workloads.iter().flat_map(section));
    parts.extend(results.sheets.iter().flat_map(sheet_section));
    parts.join("\n\n") + "\n"
}

fn sheet_section(sheet: &Sheet) -> [String; 3] {
    let mut kinds = Kind::value_variants().to_vec();
    kinds.retain(|&kind| {
        sheet
            .rows
            .iter()
            .any(|row| row.values(kind).next().is_some())
    });
    let names = Vec::from_iter(kinds.iter().map(Kind::to_string));
    let header = ["Figure"]
        .into_iter()
        .chain(names.iter().map(String::as_str));
    let header = Vec::from_iter(header.chain(["Millrace's over Kafka's", "Target", "Result"]));
    let rows = sheet.rows.iter().map(|row| sheet_row(row, &kinds));
    [
        format!("## {}", sheet.name),
        table(&header, rows.collect()),
        sheet.note.clone(),
    ]
}

fn sheet_row(row: &Row, kinds: &[Kind]) -> Vec<String> {
    let figures = kinds.iter().map(|&kind| Range::of(row.values(kind)));
    let figures = figures
        .chain([row.over_kafkas])
        .map(|range| range.map_or("-".to_owned(), ranged));
    let target = match row.target {
        Some(Target::AtMost(bound)) => format!("≤ {bound}"),
        Some(Target::OfKafkas(bound)) => format!("≤ {bound} × Kafka's"),
        None => "none".to_owned(),
    };
    let cells = [row.title.to_owned()].into_iter().chain(figures);
    cells.chain([target, result(row.met).to_owned()]).collect()
}

fn result(met: Option<bool>) -> &'static str {
    met.map_or("", |met| if met { "met" } else { "**missed**" })
}

fn verdict_row(outcome: &Outcome, verdict: &Verdict) -> Vec<String> {
    let title = outcome.metric.title();
    let (figure, over) = match verdict.against {
        Against::Limit => (title, "the limit"),
        Against::Kafka => (title, "Kafka's"),
        Against::KafkaFsync => (title, "Kafka-fsync's"),
        Against::BytesProduced => ("Bytes written", "bytes produced"),
    };
    let target = match verdict.target {
        Some(Bound::AtMost(bound)) => format!("≤ {bound}"),
        Some(Bound::AtLeast(bound)) => format!("≥ {bound}"),
        None => "none".to_owned(),
    };
    let name = outcome.workload.name.to_string();
    vec![
        name,
        figure.into(),
        over.into(),
        ranged(verdict.ratio),
        target,
        result(verdict.met).into(),
    ]
}

fn section(outcome: &Outcome) -> Vec<String> {
    let header = [
        "Broker",
        "Placement",
        outcome.metric.title(),
        "Broker CPU, µs a record",
        "Generator CPU, µs a record",
        "Generator's lateness p99, ms",
        "Written per byte produced",
        "Peak memory, MiB",
    ];
    let standings = &outcome.standings;
    let mut parts = vec![
        format!("## {}", outcome.workload.name),
        table(&header, standings.iter().map(standing_row).collect()),
        format!(
            "Bold is each broker's better placement. Rounds: {} of {}. Turns: {}, of which {} were \
             repeated for steal, and {} count although steal stayed over 2%.",
            standings[0].rounds.len(),
            outcome.planned_rounds,
            standings.iter().map(|each| each.turns).sum::<u32>(),
            standings
                .iter()
                .map(|each| each.repeated_turns)
                .sum::<u32>(),
            standings
                .iter()
                .map(|each| each.robbed_turns)
                .sum::<usize>(),
        ),
    ];
    parts.extend(limit(outcome));
    parts.extend(outcome.confirmation.as_ref().map(confirmation));
    parts
}

fn standing_row(standing: &Standing) -> Vec<String> {
    let median = |range: Option<Range>| range.map_or("-".to_owned(), |r| round_off(r.median));
    let bold = if standing.better { "**" } else { "" };
    vec![
        standing.broker.to_string(),
        standing.placement.to_string(),
        format!("{bold}{}{bold}", ranged(standing.figure)),
        median(standing.broker_cpu_us_per_record),
        median(standing.generator_cpu_us_per_record),
        median(standing.generator_lateness_p99_ms),
        median(standing.written_per_produced_byte),
        standing
            .peak_memory_mib
            .map_or("-".to_owned(), |range| range.most.to_string()),
    ]
}

fn limit(outcome: &Outcome) -> Option<String> {
    let of = |part: fn(&Limit) -> f64| Range::of(outcome.limits.iter().map(part)).map(ranged);
    let (value, disk, loopback) = (of(|l| l.value)?, of(|l| l.disk)?, of(|l| l.loopback)?);
    Some(match outcome.metric.lower_is_better() {
        true => format!(
            "The limit is {value} ms: {disk} for a durable 4 KiB overwrite, plus {loopback} for a \
             loopback round trip."
        ),
        false => format!(
            "The limit is {value} MiB/s: the lesser of {disk} for durable sequential writes, and \
             {loopback} for receiving over loopback."
        ),
    })
}

fn confirmation(confirmation: &Confirmation) -> String {
    let Confirmation {
        tool,
        arguments,
        figure,
        readings,
    } = confirmation;
    let readings = readings.iter().map(|reading| match reading.value {
        Some(value) => format!("{} {}", reading.broker, round_off(value)),
        None => format!("{} none ({})", reading.broker, reading.output),
    });
    let readings = readings.collect::<Vec<_>>().join(", ");
    format!("Kafka's `{tool} {arguments}` gives, as {figure}: {readings}.")
}

fn ranged(range: Range) -> String {
    let [median, least, most] = [range.median, range.least, range.most].map(round_off);
    match least == most {
        true => median,
        false => format!("{median} ({least} to {most})"),
    }
}

fn table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let rule = format!("|{}", "---|".repeat(header.len()));
    let rows = rows
        .iter()
        .map(|cells| format!("| {} |", cells.join(" | ")));
    let top = [format!("| {} |", header.join(" | ")), rule];
    top.into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

//! The results as pages: one for each workload, and a summary of every ratio and target.

use super::choice::Choice;
use super::confirm::Confirmation;
use super::figures::{Outcome, Range, Standing, round_off};
use super::limits::Limit;
use super::results::{Digest, Findings, Line, Origin};
use super::sheet::{Column, Row, Sheet, Target};
use super::targets::{Against, Bound, Verdict};

const METHOD: &str = "A figure is the median over the rounds, with its range. `docs/benchmarks.md` \
                      gives the method.";

pub fn page(origin: &Origin, findings: &Findings, seconds: u64, has_plot: bool) -> String {
    let name = findings.choice;
    let mut parts = vec![
        format!("# {name}"),
        format!(
            "{} This workload took {seconds} s.\n{METHOD}",
            provenance(origin)
        ),
    ];
    parts.extend(caveats(origin));
    parts.extend(has_plot.then(|| format!("![A plot of {name}]({name}.svg)")));
    if let Some(outcome) = &findings.outcome {
        let rows = Vec::from_iter(lines(findings).iter().map(cells));
        if !rows.is_empty() {
            parts.push(table(&["Figure", "Ratio", "Target", "Result"], rows));
        }
        parts.extend(section(outcome));
    }
    parts.extend(findings.sheets.iter().flat_map(sheet_section));
    parts.join("\n\n") + "\n"
}

/// With `as_page`, it has a title and links.
pub fn summary(digests: &[(Choice, Digest)], as_page: bool) -> String {
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    let mut runs = Vec::<(String, Vec<String>)>::new();
    for (choice, Digest { origin, summary }) in digests {
        let name = match as_page {
            true => format!("[{choice}]({choice}.md)"),
            false => choice.to_string(),
        };
        rows.extend(
            summary
                .iter()
                .map(|line| [vec![name.clone()], cells(line)].concat()),
        );
        let run = provenance(origin);
        match runs.iter_mut().find(|(text, _)| *text == run) {
            Some((_, names)) => names.push(name),
            None => runs.push((run, vec![name])),
        }
        notes.extend(caveats(origin));
    }
    notes.sort();
    notes.dedup();
    let mut parts = Vec::from_iter(as_page.then(|| format!("# Results\n\n{METHOD}")));
    parts.extend(notes);
    parts.push(table(
        &["Workload", "Figure", "Millrace", "Target", "Result"],
        rows,
    ));
    let runs = runs
        .iter()
        .map(|(run, names)| format!("- {}: {run}", names.join(", ")));
    parts.push(Vec::from_iter(runs).join("\n"));
    parts.join("\n\n") + "\n"
}

fn provenance(origin: &Origin) -> String {
    let (machine, kafka) = (&origin.machine, origin.kafka_version.as_ref());
    format!(
        "`{}` ran on {}, on {} CPUs ({}) with {} GiB and Linux {}.{}",
        origin.command,
        origin.date.split('T').next().unwrap_or_default(),
        machine.cpu_count,
        machine.cpu,
        machine.memory_gib,
        machine.kernel,
        kafka.map_or(String::new(), |version| format!(" Kafka is {version}.")),
    )
}

fn caveats(origin: &Origin) -> impl Iterator<Item = String> {
    let debug = "**These are debug builds, so the figures mean nothing.**";
    let quick = "**This is a quick run. Its turns are few and short, and Kafka has less of a \
                 warm-up than it needs, so no target is judged.**";
    let caveats = [
        origin.debug_build.then_some(debug),
        origin.quick.then_some(quick),
    ];
    caveats.into_iter().flatten().map(str::to_owned)
}

/// A workload's part of the summary.
pub fn lines(findings: &Findings) -> Vec<Line> {
    let mut lines = Vec::new();
    if let Some(outcome) = &findings.outcome {
        lines.extend(
            outcome
                .verdicts
                .iter()
                .map(|verdict| verdict_line(outcome, verdict)),
        );
    }
    for sheet in &findings.sheets {
        for row in sheet.rows.iter().filter(|row| row.is_key) {
            lines.extend(sheet.columns().into_iter().filter_map(|column| {
                let title = match column {
                    Column::Case(case) => format!("{case}: {}", row.title),
                    Column::Broker(_) => row.title.to_owned(),
                };
                Some(Line {
                    figure: sheet.qualify(&title),
                    value: ranged(row.judged(column)?),
                    target: target(row.target),
                    met: row.verdict(column),
                })
            }));
        }
    }
    lines
}

fn cells(line: &Line) -> Vec<String> {
    [&line.figure, &line.value, &line.target, result(line.met)]
        .map(str::to_owned)
        .into()
}

fn verdict_line(outcome: &Outcome, verdict: &Verdict) -> Line {
    let title = outcome.metric.title().trim_end_matches(", ms");
    let (figure, over) = match verdict.against {
        Against::Limit => (title, "the limit"),
        Against::Kafka => (title, "Kafka's"),
        Against::KafkaFsync => (title, "Kafka-fsync's"),
        Against::BytesProduced => ("Bytes written", "bytes produced"),
    };
    Line {
        figure: format!("{figure} over {over}"),
        value: ranged(verdict.ratio),
        target: target(verdict.target.map(|bound| match bound {
            Bound::AtMost(bound) => Target::AtMost(bound),
            Bound::AtLeast(bound) => Target::AtLeast(bound),
        })),
        met: verdict.met,
    }
}

fn sheet_section(sheet: &Sheet) -> Vec<String> {
    let columns = sheet.columns();
    let has_ratios = sheet.rows.iter().any(|row| row.over_kafkas.is_some());
    let names = Vec::from_iter(columns.iter().map(Column::to_string));
    let mut header = vec!["Figure"];
    header.extend(names.iter().map(String::as_str));
    header.extend(has_ratios.then_some("Millrace's over Kafka's"));
    header.extend(["Target", "Result"]);
    let cells = |row: &Row| {
        let figures = columns.iter().map(|&column| Range::of(row.values(column)));
        let figures = figures.chain(has_ratios.then_some(row.over_kafkas));
        let mut cells = vec![row.title.to_owned()];
        cells.extend(figures.map(|range| range.map_or("-".to_owned(), ranged)));
        cells.extend([target(row.target), result(row.met).to_owned()]);
        cells
    };
    let mut parts = Vec::from_iter((!sheet.name.is_empty()).then(|| format!("## {}", sheet.name)));
    parts.push(table(&header, sheet.rows.iter().map(cells).collect()));
    parts.push(sheet.note.clone());
    parts
}

fn target(target: Option<Target>) -> String {
    match target {
        Some(Target::AtMost(bound)) => format!("≤ {bound}"),
        Some(Target::AtLeast(bound)) => format!("≥ {bound}"),
        Some(Target::OfKafkas(bound)) => format!("≤ {bound} × Kafka's"),
        None => "none".to_owned(),
    }
}

fn result(met: Option<bool>) -> &'static str {
    met.map_or("", |met| if met { "met" } else { "**missed**" })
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
        table(&header, standings.iter().map(standing_row).collect()),
        format!(
            "Bold is each broker's better placement. Rounds: {} of {}. Turns: {}, of which {} were \
             repeated for steal, and {} count although steal stayed over 2%.",
            standings
                .iter()
                .map(|each| each.rounds.len())
                .fold(0, usize::max),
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
    let most_rounds = standings.iter().map(|each| each.rounds.len()).max();
    let retired = standings
        .iter()
        .filter(|each| Some(each.rounds.len()) < most_rounds);
    parts.extend(retired.map(|each| {
        let (broker, placement, round) = (each.broker, each.placement, each.rounds.len());
        format!("{broker} was clearly worse {placement}, and did not run so after round {round}.")
    }));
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

//! `cargo xtask conform`: the same requests to Apache Kafka and to Millrace, and their replies
//! compared field by field. `docs/conformance.md` is its manual.
//!
//! Requests and replies are JSON values. A step's request is spelled out (`shorthand`), given each
//! broker's own ids (`symbols`) and encoded by Kafka's schemas (`codec`). Replies come back the same
//! way, and whatever then differs (`compare`) must be `accepted`.

mod accepted;
mod chores;
mod codec;
mod compare;
mod even;
mod generate;
mod pair;
mod records;
mod report;
mod schema;
mod script;
mod secured;
mod shorthand;
mod side;
mod symbols;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::kafka::{Kafka, LIGHT_JVM};
use crate::millrace::Millrace;
use crate::server::{Options, Server};
use crate::workspace;
use accepted::Accepted;
use pair::{Ledger, Pair};
use report::Report;
use schema::Schemas;
use script::{Case, Script, Settings};
use side::Side;

const CASES: &str = "tools/xtask/conform";
const DEFAULT_SEED_COUNT: u64 = 20;

const SETTINGS: [(&str, &str); 7] = [
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "100"),
    ("offsets.topic.num.partitions", "3"),
    ("offsets.topic.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "3"),
    ("transaction.state.log.replication.factor", "1"),
];
const KAFKA_SETTINGS: [(&str, &str); 3] = [
    // It would wait for more to write, at each of thousands of steps.
    ("controller.quorum.append.linger.ms", "0"),
    ("group.coordinator.append.linger.ms", "0"),
    // Its first pass over the logs would fall in the middle of some case.
    ("log.initial.task.delay.ms", "86400000"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Files of cases, or the names of those in tools/xtask/conform [default: all, and 20 seeds]
    files: Vec<PathBuf>,
    /// Only the cases with this in their title
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// The first seed to generate requests from
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run
    #[arg(long, value_name = "COUNT")]
    seeds: Option<u64>,
    /// A millrace binary to test, in place of a debug build of this tree
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Print every request, and both outcomes
    #[arg(long)]
    trace: bool,
}

impl Args {
    fn asks_for_seeds(&self) -> bool {
        self.seed.is_some() || self.seeds.is_some()
    }

    /// Whether every case runs, and so every version and accepted difference must occur.
    fn is_whole(&self) -> bool {
        self.files.is_empty() && self.case.is_none() && !self.asks_for_seeds()
    }

    fn seeds(&self) -> Range<u64> {
        let count = match self.is_whole() {
            true => DEFAULT_SEED_COUNT,
            false => self.seeds.unwrap_or(self.seed.is_some().into()),
        };
        let first = self.seed.unwrap_or(0);
        first..first.saturating_add(count)
    }

    /// The cases, each with its file, by the settings that they need.
    fn cases(&self) -> Result<BTreeMap<Settings, Vec<(PathBuf, Case)>>> {
        let dir = workspace::root().join(CASES);
        let find = |file: &PathBuf| match file.is_file() {
            true => file.clone(),
            false => dir.join(file).with_extension("cases"),
        };
        let mut files = BTreeSet::from_iter(self.files.iter().map(find));
        if files.is_empty() && (self.case.is_some() || !self.asks_for_seeds()) {
            files.extend(case_files()?);
        }
        let mut cases = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            let script = read(&file).and_then(|text| Script::parse(&text));
            let script = script.with_context(|| file.display().to_string())?;
            let file = file.strip_prefix(workspace::root()).unwrap_or(&file);
            for case in script.cases {
                if (self.case.as_ref()).is_none_or(|text| case.title.contains(text)) {
                    let alike = cases.entry(script.settings.clone()).or_default();
                    alike.push((file.to_owned(), case));
                }
            }
        }
        Ok(cases)
    }
}

fn case_files() -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(workspace::root().join(CASES))?;
    let mut files = files
        .map(|file| Ok(file?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "cases"));
    Ok(files)
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))
}

fn accepted() -> Result<Accepted> {
    let file = workspace::root().join(CASES).join("accepted.json5");
    let page = read(&workspace::root().join(accepted::PAGE))?;
    Accepted::parse(&read(&file)?, &page).with_context(|| file.display().to_string())
}

pub fn run(args: Args) -> Result<()> {
    let (mut cases, seeds) = (args.cases()?, args.seeds());
    if !seeds.is_empty() {
        cases.entry(Settings::default()).or_default();
    }
    ensure!(!cases.is_empty(), "no case or seed was chosen");
    let mut ledger = Ledger::new(accepted()?, args.trace);
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(false)?,
    };
    let kafka = Kafka::install()?;
    let schemas = Schemas::load(&kafka.message_schemas()?)?;

    let (started, mut report) = (Instant::now(), Report::default());
    // The usual settings come last, so that the seeds follow every case.
    for (number, (settings, cases)) in cases.iter().enumerate().rev() {
        let (mut reference, mut server) = start(&kafka, &millrace, number, settings)?;
        let kafka = Side::new(&schemas, reference.address(), 0, settings.is_secured);
        let millrace = Side::new(&schemas, server.address(), 1, settings.is_secured);
        let mut pair = Pair::new(&schemas, &mut ledger, kafka, millrace)?;
        for (file, case) in cases {
            run_case(&mut pair, file, case, &mut report);
            reference.check_running().and(server.check_running())?;
        }
        if *settings == Settings::default() {
            if args.is_whole() {
                let gaps = report::gaps(&pair.advertised, pair.ledger).into_iter();
                (gaps.chain(pair.ledger.accepted.unmet())).for_each(|gap| report.fail(gap));
                pair.check_itself()?;
            }
            for seed in seeds.clone() {
                run_seed(&mut pair, seed, &mut report)?;
                reference.check_running().and(server.check_running())?;
            }
        }
        let (status, log) = (server.stop()?, server.log().display());
        ensure!(status.success(), "SIGTERM gave {status}; see {log}");
    }
    println!(
        "{} cases and {} seeds compared {} requests, of {} API versions, in {} s: {} failures",
        cases.values().map(Vec::len).sum::<usize>(),
        seeds.end - seeds.start,
        ledger.request_count,
        ledger.compared.len(),
        started.elapsed().as_secs(),
        report.failure_count,
    );
    ensure!(report.failure_count == 0, "Millrace does not conform");
    Ok(())
}

fn start(
    kafka: &Kafka,
    millrace: &Millrace,
    number: usize,
    settings: &Settings,
) -> Result<(Server, Server)> {
    let options = |name: &str, usual: &[(&str, &str)], own: &BTreeMap<String, String>| {
        let usual = SETTINGS.iter().chain(usual);
        let mut all = BTreeMap::from_iter(usual.map(|&(k, v)| (k.to_owned(), v.to_owned())));
        all.extend(settings.both.clone().into_iter().chain(own.clone()));
        Options {
            settings: all.into_iter().collect(),
            ..Options::named(&format!("conform-{name}-{number}"))
        }
    };
    let mut for_kafka = options("kafka", &KAFKA_SETTINGS, &settings.kafka);
    let mut for_millrace = options("millrace", &[], &BTreeMap::new());
    if settings.is_secured {
        for_kafka = secured::for_kafka(for_kafka);
        for_millrace = secured::for_millrace(for_millrace)?;
    }
    Ok((
        kafka.start(&for_kafka, LIGHT_JVM)?,
        // Two shards on any machine, so that requests cross between them.
        millrace.start(&for_millrace, Some(2))?,
    ))
}

fn run_case(pair: &mut Pair, file: &Path, case: &Case, report: &mut Report) {
    let (file, failures_before) = (file.display(), report.failure_count);
    let mut run_rounds = || {
        for versions in rounds(pair, case)? {
            pair.begin(&case.title, versions)?;
            for (number, step) in &case.steps {
                let outcome = pair.run(step);
                for mismatch in pair.case.mismatches.drain(..) {
                    report.mismatch(&format!("{file}:{number}"), &mismatch);
                }
                let last = pair.case.lines.last().map_or("", String::as_str);
                outcome.with_context(|| format!("line {number}, at or after {last}"))?;
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = run_rounds() {
        report.fail(format!("{file}: {error:#}"));
    }
    if report.failure_count > failures_before {
        println!(
            "To repeat it: cargo xtask conform {file} --case {:?} --trace\n",
            case.title
        );
    }
}

/// The versions to use in each round of a case.
fn rounds(pair: &Pair, case: &Case) -> Result<Vec<BTreeMap<String, i16>>> {
    let mut ranges = Vec::new();
    for word in &case.each {
        let (api, wanted) = word.split_once('/').unwrap_or((word, "0+"));
        let wanted = schema::Versions::try_from(wanted.to_owned())?;
        let advertised = pair.advertised.get(api).cloned().into_iter().flatten();
        let versions = Vec::from_iter(advertised.filter(|version| wanted.has(*version)));
        ensure!(!versions.is_empty(), "Millrace does not advertise {word}");
        ranges.push((api, versions));
    }
    let count = ranges.iter().map(|(_, versions)| versions.len()).max();
    let round = |n: usize| {
        let nth = |versions: &[i16]| versions[n.min(versions.len() - 1)];
        ranges
            .iter()
            .map(|(api, all)| (api.to_string(), nth(all)))
            .collect()
    };
    Ok((0..count.unwrap_or(1)).map(round).collect())
}

/// A seed that fails leaves its steps as a file of cases, which can be cut down and run.
fn run_seed(pair: &mut Pair, seed: u64, report: &mut Report) -> Result<()> {
    let title = format!("seed {seed}");
    pair.begin(&title, BTreeMap::new())?;
    let outcome = generate::run(pair, seed);
    match (pair.case.mismatches.first(), outcome) {
        (None, Ok(())) => return Ok(()),
        (None, Err(error)) => report.fail(format!("{title}: {error:#}")),
        (Some(mismatch), _) if report.mismatch(&title, mismatch) => {}
        (Some(_), _) => report.fail(format!("{title}, in a way that is shown above")),
    }
    let file = workspace::scratch_dir("logs")?.join(format!("conform-seed-{seed}.cases"));
    fs::write(
        &file,
        format!("case {title}\n{}\n", pair.case.lines.join("\n")),
    )?;
    println!("To repeat it: cargo xtask conform --seed {seed}");
    println!("Its steps are in {}\n", file.display());
    Ok(())
}

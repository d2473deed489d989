//! Kafka and Millrace side by side: each step goes to both, and their outcomes are judged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError::ConcurrentTransactions;
use serde_json::{Value, json};

use super::accepted::{Accepted, Occasion};
use super::chores::{Advertised, drop_marks};
use super::compare::{Difference, differences, holds};
use super::schema::Schemas;
use super::script::{Action, Line, Pick, Request, Step, Then};
use super::side::{CLOSED, Call, POLL_INTERVAL, STUCK, Side};
use super::symbols::now_ms;

/// Kafka answers these before its broker has acted on them.
const CHANGE_METADATA: [&str; 10] = [
    "AlterClientQuotas",
    "AlterConfigs",
    "AlterPartitionReassignments",
    "AlterUserScramCredentials",
    "CreateAcls",
    "CreatePartitions",
    "CreateTopics",
    "DeleteAcls",
    "DeleteTopics",
    "IncrementalAlterConfigs",
];
/// Kafka answers these from what its coordinator has committed, which may trail its other replies.
/// So it is asked again while it differs. Millrace never is.
const TRAILING: [&str; 3] = ["DescribeGroups", "ListGroups", "OffsetFetch"];
const MAX_TRAIL: Duration = Duration::from_secs(2);
/// Their replies may come before the markers are written.
const END_TRANSACTIONS: [&str; 2] = ["EndTxn", "InitProducerId"];

/// A request whose outcomes differ in ways that are not accepted.
pub struct Mismatch {
    pub api: String,
    pub line: String,
    pub differences: Vec<Difference>,
}

/// What outlasts one pair of brokers.
pub struct Ledger {
    pub accepted: Accepted,
    /// The APIs and versions whose outcomes have been compared.
    pub compared: BTreeSet<(String, i16)>,
    /// Those of them that Kafka has answered at least once.
    pub answered: BTreeSet<(String, i16)>,
    pub request_count: usize,
    pub trace: bool,
}

impl Ledger {
    pub fn new(accepted: Accepted, trace: bool) -> Self {
        Self {
            accepted,
            compared: BTreeSet::new(),
            answered: BTreeSet::new(),
            request_count: 0,
            trace,
        }
    }
}

pub struct Pair<'a> {
    schemas: &'a Schemas,
    pub ledger: &'a mut Ledger,
    kafka: Side<'a>,
    millrace: Side<'a>,
    pub advertised: Advertised,
    case_count: usize,
    marks: u32,
    pub case: Running<'a>,
}

/// The case in hand.
#[derive(Default)]
pub struct Running<'a> {
    title: String,
    /// The versions of this round.
    versions: BTreeMap<String, i16>,
    waiting: BTreeMap<String, VecDeque<(Call<'a>, String)>>,
    /// Its steps so far, each at one version.
    pub lines: Vec<String>,
    pub mismatches: Vec<Mismatch>,
}

impl<'a> Pair<'a> {
    pub fn new(
        schemas: &'a Schemas,
        ledger: &'a mut Ledger,
        mut kafka: Side<'a>,
        mut millrace: Side<'a>,
    ) -> Result<Self> {
        kafka.warm_up()?;
        millrace.warm_up()?;
        Ok(Self {
            advertised: millrace.advertised(schemas)?,
            schemas,
            ledger,
            kafka,
            millrace,
            case_count: 0,
            marks: 0,
            case: Running::default(),
        })
    }

    /// Leaves both brokers with no topics or ACLs, and no group that the case can name.
    pub fn begin(&mut self, title: &str, versions: BTreeMap<String, i16>) -> Result<()> {
        if self.kafka.delete_topics()? | self.kafka.delete_acls()? {
            self.kafka.await_metadata(&mut self.marks)?;
        }
        self.millrace.delete_topics()?;
        self.millrace.delete_acls()?;
        self.case_count += 1;
        let start_ms = now_ms();
        for side in [&mut self.kafka, &mut self.millrace] {
            side.begin_case(self.case_count, start_ms);
            side.topics()?;
        }
        self.case = Running {
            title: title.to_owned(),
            versions,
            ..Running::default()
        };
        Ok(())
    }

    /// Gives Kafka's last outcome, or null if there is none yet.
    pub fn run(&mut self, step: &Step) -> Result<Value> {
        let name = &step.connection;
        let Action::Send(request, then) = &step.action else {
            self.note(Line(step, None).to_string());
            if step.action == Action::Close {
                self.kafka.close(name);
                self.millrace.close(name);
                self.case.waiting.remove(name);
                return Ok(Value::Null);
            }
            let waiting = self
                .case
                .waiting
                .get_mut(name)
                .and_then(VecDeque::pop_front);
            let (call, line) = waiting.context("no request is waiting")?;
            let outcomes = (
                self.kafka.receive(name, &call),
                self.millrace.receive(name, &call),
            );
            return self.judge(name, &call, line, outcomes);
        };
        let mut outcome = Value::Null;
        for version in self.versions(request)? {
            let call = Call::new(
                self.schemas.named(&request.api)?,
                version,
                request.body.clone(),
            )?;
            let line = Line(step, Some(version)).to_string();
            self.note(line.clone());
            outcome = self.exchange(name, call, line, then)?;
        }
        Ok(outcome)
    }

    fn versions(&self, Request { api, pick, .. }: &Request) -> Result<Vec<i16>> {
        let advertised = self.advertised.get(api).cloned();
        let advertised = advertised.with_context(|| format!("Millrace does not advertise {api}"));
        let versions = match *pick {
            Pick::Exactly(version) => vec![version],
            Pick::Current => vec![*self.case.versions.get(api).unwrap_or(advertised?.end())],
            Pick::Each(wanted) => advertised?.filter(|version| wanted.has(*version)).collect(),
        };
        ensure!(!versions.is_empty(), "none of those versions is advertised");
        Ok(versions)
    }

    fn exchange(&mut self, name: &str, call: Call<'a>, line: String, then: &Then) -> Result<Value> {
        let outcomes = match then {
            Then::Until(pattern) => (
                self.kafka.until(name, &call, pattern)?,
                self.millrace.until(name, &call, pattern)?,
            ),
            _ => {
                self.kafka.send(name, &call)?;
                self.millrace.send(name, &call)?;
                if *then == Then::LeaveWaiting {
                    let waiting = self.case.waiting.entry(name.to_owned()).or_default();
                    waiting.push_back((call, line));
                    return Ok(Value::Null);
                }
                (
                    self.kafka.receive(name, &call),
                    self.millrace.receive(name, &call),
                )
            }
        };
        let outcome = self.judge(name, &call, line, outcomes)?;
        if let Then::Expect(pattern) | Then::Until(pattern) = then {
            ensure!(
                holds(&outcome, pattern),
                "Kafka gave {outcome}, and not {pattern}"
            );
        }
        Ok(outcome)
    }

    fn judge(
        &mut self,
        name: &str,
        call: &Call,
        line: String,
        (mut kafka, millrace): (Value, Value),
    ) -> Result<Value> {
        let api = &call.api.name;
        let started = Instant::now();
        // To fence a producer, Kafka begins an abort and has the client ask again. Millrace waits.
        if api == "InitProducerId" && kafka["ErrorCode"] == ConcurrentTransactions.code() {
            self.kafka.await_markers()?;
            kafka = self.kafka.call(name, call)?;
        }
        if api == "DescribeClientQuotas" {
            drop_marks(&mut kafka);
        }
        let mut found = self.unaccepted(call, &kafka, &millrace);
        while !found.is_empty() && TRAILING.contains(&api.as_str()) && started.elapsed() < MAX_TRAIL
        {
            std::thread::sleep(POLL_INTERVAL.max(started.elapsed() / 2));
            kafka = self.kafka.call(name, call)?;
            found = self.unaccepted(call, &kafka, &millrace);
        }
        if self.ledger.trace {
            println!("  kafka:    {kafka}\n  millrace: {millrace}");
        }
        if !found.is_empty() {
            let (api, differences) = (api.clone(), found);
            self.case.mismatches.push(Mismatch {
                api,
                line,
                differences,
            });
        }
        ensure!(kafka != STUCK, "Kafka did not answer");
        self.ledger.request_count += 1;
        self.ledger.compared.insert((api.clone(), call.version));
        if kafka != CLOSED {
            self.ledger.answered.insert((api.clone(), call.version));
        }
        if CHANGE_METADATA.contains(&api.as_str()) {
            self.kafka.await_metadata(&mut self.marks)?;
            self.kafka.topics()?;
            self.millrace.topics()?;
        }
        if END_TRANSACTIONS.contains(&api.as_str()) {
            self.kafka.await_markers()?;
            self.millrace.await_markers()?;
        }
        Ok(kafka)
    }

    fn unaccepted(&mut self, call: &Call, kafka: &Value, millrace: &Value) -> Vec<Difference> {
        let occasion = Occasion {
            case: &self.case.title,
            api: &call.api.name,
            request: &call.body,
        };
        let mut found = differences(occasion.api, kafka, millrace);
        found.retain(|difference| !self.ledger.accepted.accepts(&occasion, difference));
        found
    }

    fn note(&mut self, line: String) {
        if self.ledger.trace {
            println!("{line}");
        }
        self.case.lines.push(line);
    }

    /// Shows that the comparison can fail: it must notice a record that only Millrace was given.
    pub fn check_itself(&mut self) -> Result<()> {
        self.begin("a planted difference", BTreeMap::new())?;
        self.run(&Step::parse("topic planted 1")?)?;
        let record = json!({"At": [["planted", 0, 1]]});
        (self.millrace).chore("Produce", 9, record, json!({"ErrorCode": 0}))?;
        self.run(&Step::parse("ListOffsets {At: [['planted', 0, -1]]}")?)?;
        let mut found = self.case.mismatches.iter().flat_map(|one| &one.differences);
        let is_found = found.any(|one| one.path.ends_with(".Offset") && one.millrace == 1);
        ensure!(is_found, "the comparison missed a planted difference");
        Ok(())
    }
}

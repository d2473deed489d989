//! Moves of consumer groups.
//!
//! A request that a coordinator holds has no reply to wait for, so the order of two such is unknown.
//! A rebalance therefore starts with one request, waits until both brokers show its effect, and has
//! only requests that are answered at once between its stages.

use anyhow::Result;
use serde_json::{Value, json};

use super::Generator;
use crate::conform::script::{Action, Then};

const IDS: [&str; 2] = ["$g", "$h"];
const MAX_MEMBERS: usize = 3;

#[derive(Clone, Default)]
pub struct Group {
    /// The leader comes first.
    members: Vec<Member>,
    generation: i64,
    joined_count: usize,
}

#[derive(Clone)]
struct Member {
    /// Its connection, and the start of its id.
    name: String,
    is_static: bool,
}

impl Member {
    fn identity(&self) -> Value {
        json!({
            "MemberId": format!("@{}", self.name),
            "GroupInstanceId": self.is_static.then_some(&self.name),
        })
    }
}

fn with(mut object: Value, more: Value) -> Value {
    for (name, value) in more.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
    object
}

/// A member joins or leaves, and the group goes on to its next stable generation.
pub fn rebalance(g: &mut Generator) -> Result<()> {
    let n = g.rng.usize(..IDS.len());
    let count = g.groups[n].members.len();
    let mut newcomer = None;
    if count == 0 || (count < MAX_MEMBERS && !g.one_in(3)) {
        newcomer = Some(arrive(g, n)?);
    } else {
        // Kafka picks the next leader by chance, so the leader leaves at most one behind.
        let place = g.rng.usize(usize::from(count > 2)..count);
        let leaver = g.groups[n].members.remove(place).identity();
        let request =
            json!({"GroupId": IDS[n], "MemberId": leaver["MemberId"], "Members": [leaver]});
        g.call("LeaveGroup", request)?;
    }
    probes(g, n, false)?;
    for member in g.groups[n].members.clone() {
        let request = with(join(g, n), member.identity());
        let version = g.version("JoinGroup", if member.is_static { 5 } else { 0 });
        g.step(
            &member.name,
            "JoinGroup",
            version,
            request,
            Then::LeaveWaiting,
        )?;
    }
    g.groups[n].members.extend(newcomer);
    for member in g.groups[n].members.clone() {
        let reply = g.act(&member.name, Action::Reply)?;
        g.groups[n].generation = reply["GenerationId"].as_i64().unwrap_or_default();
    }
    probes(g, n, false)?;
    sync(g, n)
}

/// Leaves a new member waiting for the others.
fn arrive(g: &mut Generator, n: usize) -> Result<Member> {
    g.groups[n].joined_count += 1;
    let member = Member {
        name: format!("m{n}.{}", g.groups[n].joined_count),
        is_static: g.one_in(3),
    };
    let mut request = join(g, n);
    let version = g.version("JoinGroup", if member.is_static { 5 } else { 0 });
    if member.is_static {
        request["GroupInstanceId"] = json!(member.name);
    } else if version >= 4 {
        g.step(
            &member.name,
            "JoinGroup",
            version,
            request.clone(),
            Then::Compare,
        )?;
        request = with(request, member.identity());
    }
    g.step(
        &member.name,
        "JoinGroup",
        version,
        request,
        Then::LeaveWaiting,
    )?;
    let state = match g.groups[n].members.is_empty() {
        true => "CompletingRebalance",
        false => "PreparingRebalance",
    };
    let (version, shown) = (g.version("DescribeGroups", 0), json!({"GroupState": state}));
    g.step(
        "main",
        "DescribeGroups",
        version,
        json!({"Groups": [IDS[n]]}),
        Then::Until(shown),
    )?;
    Ok(member)
}

/// All members rank the protocols alike, as Kafka breaks a tied vote by chance.
fn join(g: &mut Generator, n: usize) -> Value {
    let protocols = ["sticky", "range"][g.rng.usize(..2)..].iter();
    let protocols = protocols.map(|name| json!({"Name": name, "Metadata": g.pick(&["", "x"])}));
    json!({"GroupId": IDS[n], "Protocols": Value::from_iter(protocols)})
}

fn sync(g: &mut Generator, n: usize) -> Result<()> {
    let Group {
        members,
        generation,
        ..
    } = g.groups[n].clone();
    let mut shares = Vec::new();
    for member in members.iter().filter(|_| !g.one_in(4)) {
        shares.push(json!({"MemberId": member.identity()["MemberId"], "Assignment": member.name}));
    }
    for member in members.iter().rev() {
        let request = json!({"GroupId": IDS[n], "GenerationId": generation, "Assignments": shares});
        // From version 5 it would have to name the protocol.
        let (request, version) = (with(request, member.identity()), g.rng.i16(0..5));
        g.step(
            &member.name,
            "SyncGroup",
            version,
            request,
            Then::LeaveWaiting,
        )?;
    }
    (members.iter()).try_for_each(|member| g.act(&member.name, Action::Reply).map(drop))
}

/// Deletes a group, or some of its offsets.
pub fn delete(g: &mut Generator) -> Result<()> {
    let id = g.pick(&[IDS[0], IDS[1], "$other"]);
    let (api, request) = match g.rng.bool() {
        true => ("DeleteGroups", json!({"GroupsNames": [id]})),
        false => (
            "OffsetDelete",
            json!({"GroupId": id, "At": g.at(3, |_, _, _| vec![])}),
        ),
    };
    g.call(api, request).map(drop)
}

fn probes(g: &mut Generator, n: usize, is_stable: bool) -> Result<()> {
    (0..g.rng.usize(..4)).try_for_each(|_| probe_group(g, n, is_stable))
}

pub fn probe(g: &mut Generator) -> Result<()> {
    let n = g.rng.usize(..IDS.len());
    probe_group(g, n, true)
}

/// A request that is answered at once, and changes no membership.
fn probe_group(g: &mut Generator, n: usize, is_stable: bool) -> Result<()> {
    let id = g.or_odd(IDS[n], &["$other"]);
    let (who, current) = (caller(g, n), g.groups[n].generation);
    let generation = g.or_odd(current, &[-1, 0, current - 1, current + 1]);
    let (api, request) = match g.rng.u8(..10) {
        0 | 1 => (
            "Heartbeat",
            with(who, json!({"GroupId": id, "GenerationId": generation})),
        ),
        2 if is_stable => (
            "SyncGroup",
            with(who, json!({"GroupId": id, "GenerationId": generation})),
        ),
        2..5 => ("OffsetCommit", commit(g, id, who, generation)),
        5 | 6 => {
            let mut group = json!({"GroupId": id, "Topics": null});
            if g.rng.bool() {
                group = json!({"GroupId": id, "At": g.at(4, |_, _, _| vec![])});
            }
            ("OffsetFetch", with(json!({"Groups": [group]}), group))
        }
        7 => (
            "DescribeGroups",
            json!({"Groups": [id], "IncludeAuthorizedOperations": g.rng.bool()}),
        ),
        8 => (
            "ListGroups",
            json!({"StatesFilter": g.pick(&[&[][..], &["Stable"], &["empty", "Dead"]])}),
        ),
        _ => {
            let fault = g.pick(&[
                json!({"SessionTimeoutMs": 1}),
                json!({"MemberId": "stranger"}),
            ]);
            ("JoinGroup", with(join(g, n), fault))
        }
    };
    g.call(api, request).map(drop)
}

/// Mostly a member, as it would name itself.
fn caller(g: &mut Generator, n: usize) -> Value {
    let members = g.groups[n].members.clone();
    if members.is_empty() {
        return json!({"MemberId": g.or_odd("", &["stranger"])});
    }
    let odd = [
        json!({"MemberId": ""}),
        json!({"MemberId": "stranger"}),
        json!({"GroupInstanceId": g.pick(&members).name}),
        json!({"GroupInstanceId": null}),
    ];
    with(g.pick(&members).identity(), g.or_odd(json!({}), &odd))
}

fn commit(g: &mut Generator, id: &str, who: Value, generation: i64) -> Value {
    let generation = if who["MemberId"] == "" && !g.one_in(4) {
        -1
    } else {
        generation
    };
    // A commit that stores nothing can leave Kafka a group that shows only after some other write.
    let longest = if generation < 0 { "@4096*x" } else { "@4097*x" };
    let at = g.at(3, |g, _, _| {
        let odd = [Value::Null, json!("note"), json!(longest)];
        let (metadata, epoch) = (g.or_odd(json!(""), &odd), g.rng.i32(-1..3));
        let others = json!({"CommittedMetadata": metadata, "CommittedLeaderEpoch": epoch});
        vec![g.rng.i64(-1..50).into(), others]
    });
    with(
        who,
        json!({"GroupId": id, "GenerationIdOrMemberEpoch": generation, "At": at}),
    )
}

//! Three nodes: every one serves, and no fault gives an id or a version twice.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::cluster::requests::{placement, reassign, reassignment};
use crate::cluster::{Cluster, free_address};
use crate::harness::eventually;

/// Only these nodes have the port, which each keeps over restarts.
fn start(with_port: &[i32]) -> (Cluster, BTreeMap<i32, String>) {
    let mut cluster = Cluster::plan(&[]);
    let ports = BTreeMap::from_iter(with_port.iter().map(|&id| (id, free_address())));
    for id in 1..=3 {
        let launch = cluster.launch(id);
        cluster.spawn(
            id,
            match ports.get(&id) {
                Some(address) => launch.flag("registry", address),
                None => launch,
            },
        );
    }
    cluster.until_ready();
    (cluster, ports)
}

fn leader(cluster: &Cluster) -> i32 {
    eventually("a leader", || {
        Some(cluster.placement(TOPIC).first()?.leader).filter(|id| *id > 0)
    })
}

/// Registers until a node gives an answer, as a client with several addresses does.
fn insist(api: &mut Registry, others: &[&String], subject: &str, schema: &str) -> Value {
    let (request, mut next) = (
        format!("POST /subjects/{subject}/versions"),
        others.iter().cycle(),
    );
    let body = json!({ "schema": schema }).to_string();
    eventually("a registration", || {
        let reply = api
            .exchange(&request, body.as_bytes())
            .ok()
            .filter(|it| it.status < 500);
        match &reply {
            Some(reply) => assert_eq!(reply.status, 200, "{}", reply.text),
            None => *api = Registry::at(next.next().unwrap()),
        }
        reply.map(|reply| reply.json())
    })
}

/// Stops the writers, however the test ends.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn registrations_on_all_nodes_stay_distinct_while_leaders_are_killed() {
    let (mut cluster, ports) = start(&[1, 2, 3]);
    let addresses = Vec::from_iter(ports.values());
    let (is_over, done) = (AtomicBool::new(false), AtomicUsize::new(0));
    // A fast machine must neither fill the registry nor run out of work before a kill.
    let allowed = AtomicUsize::new(0);
    // Writers share their subjects, and each schema with one other writer.
    let write = |writer: usize| {
        let (mut api, mut receipts) = (Registry::at(addresses[writer % 3]), Vec::new());
        for n in (0..).take_while(|_| !is_over.load(Relaxed)) {
            while done.load(Relaxed) >= allowed.load(Relaxed) && !is_over.load(Relaxed) {
                thread::sleep(Duration::from_millis(1));
            }
            let (subject, schema) = (
                format!("s{}", n / 4),
                record(&[&format!("f{}_{n}?", writer / 2)]),
            );
            receipts.push((
                insist(&mut api, &addresses, &subject, &schema),
                subject,
                schema,
            ));
            done.fetch_add(1, Relaxed);
        }
        receipts
    };
    let go_on = || {
        let wanted = done.load(Relaxed) + 30;
        allowed.store(wanted + 1000, Relaxed);
        eventually("more registrations", || {
            (done.load(Relaxed) >= wanted).then_some(())
        });
    };
    let receipts = thread::scope(|scope| {
        let stop = Stop(&is_over);
        let writers = Vec::from_iter((0..6).map(|writer| scope.spawn(move || write(writer))));
        for _ in 0..2 {
            go_on();
            let victim = leader(&cluster);
            cluster.kill(victim);
            go_on();
            cluster.restart(&[victim]);
        }
        drop(stop);
        Vec::from_iter(
            writers
                .into_iter()
                .flat_map(|writer| writer.join().unwrap()),
        )
    });

    (1..=3).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3]);
    let all = Registry::at(addresses[0]).get("/schemas");
    let fields =
        |it: &Value| ["subject", "version", "id", "schema"].map(|name| it[name].to_string());
    let mut stored = Vec::from_iter(all.as_array().unwrap().iter().map(fields));
    let mut promised =
        Vec::from_iter(receipts.into_iter().map(|(mut receipt, subject, schema)| {
            (receipt["subject"], receipt["schema"]) = (subject.into(), schema.into());
            fields(&receipt)
        }));
    stored.sort();
    promised.sort();
    promised.dedup();
    assert_eq!(stored, promised);
    let ids = all
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["id"].as_u64().unwrap());
    let ids = crate::cluster::requests::sorted(ids);
    assert_eq!(ids, Vec::from_iter(1..=promised.len() as u64));
}

#[test]
fn a_leader_that_was_paused_does_not_answer_from_its_old_state() {
    let (mut cluster, ports) = start(&[1, 2, 3]);
    Registry::at(&ports[&1]).register("s", &record(&[]));
    cluster.until_balanced(TOPIC);
    let old = leader(&cluster);
    let [mut reader, mut writer] = [(); 2].map(|()| Registry::at(&ports[&old]));
    assert_eq!(reader.get("/subjects/s/versions"), json!([1]));
    writer.get("/config");

    cluster.freeze(&[old]);
    let others = Vec::from_iter(ports.iter().filter(|(id, _)| **id != old).map(|(_, at)| at));
    let second = insist(&mut Registry::at(others[0]), &others, "s", &record(&["a?"]));
    assert_eq!((&second["id"], &second["version"]), (&json!(2), &json!(2)));
    reader.begin("GET /subjects/s/versions/2", b"").unwrap();
    writer
        .begin(
            "POST /subjects/s/versions",
            avro(&["b?"]).to_string().as_bytes(),
        )
        .unwrap();
    cluster[old].process.signal(Signal::CONT);
    assert_eq!(reader.finish().unwrap().json()["id"], 2);
    let third = writer.finish().unwrap().json();
    assert_eq!((&third["id"], &third["version"]), (&json!(3), &json!(3)));
}

#[test]
fn a_node_without_the_port_may_lead_move_and_delete_the_topic() {
    let (cluster, ports) = start(&[1]);
    cluster.topic_on(TOPIC, &[&[2]], &[("cleanup.policy", "compact")]);
    let mut api = Registry::at(&ports[&1]);
    assert_eq!(api.register("s", "\"int\""), 1);
    reassign(&cluster[1], 0, &reassignment(TOPIC, 0, Some(&[3]))).unwrap();
    eventually("the move", || {
        assert_eq!(api.text_of(1), "\"int\"");
        (placement(&cluster[1], TOPIC)[0].replicas == [3]).then_some(())
    });
    assert_eq!(api.register("t", "\"long\""), 2);

    cluster[2].client().delete_topic(TOPIC).unwrap();
    cluster.until_logged(1, "_schemas has been deleted");
    assert_eq!(api.get("/subjects"), json!([]));
    assert_eq!(cluster.placement(TOPIC)[0].replicas.len(), 3);
}

#[test]
fn a_burst_of_large_schemas_gets_through_a_node_that_does_not_lead() {
    let (cluster, ports) = start(&[1]);
    cluster.topic_on(TOPIC, &[&[2]], &[("cleanup.policy", "compact")]);
    let text = json!({"type": "fixed", "name": "F", "size": 1, "doc": "x".repeat(400_000)});
    let id = Registry::at(&ports[&1]).register("s", &text.to_string());
    let mut readers = [(); 8].map(|()| Registry::at(&ports[&1]));
    for reader in &mut readers {
        (reader.begin(&format!("GET /schemas/ids/{id}"), b"")).unwrap();
    }
    for reader in &mut readers {
        assert!(reader.finish().unwrap().text.len() > 400_000);
    }
}

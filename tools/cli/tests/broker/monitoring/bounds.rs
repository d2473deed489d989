//! The limits on series, and clients' names as labels.

use kafka_protocol::messages::DeleteTopicsRequest;

use super::*;
use crate::harness::records::batch;
use crate::harness::{assert_refuses, name};

#[test]
fn topics_beyond_the_limit_count_only_in_the_totals() {
    let broker = launch().flag("metrics-topics", "2").start();
    let write = |topic: &str, count| {
        let topic = broker.topic(topic, 2, &[]);
        for index in 0..count {
            (topic.append(&mut broker.connect(), index % 2, &batch("x"))).unwrap();
        }
    };
    let check = |named: [(&str, f64); 2], omitted, total| {
        let page = Page::of(&broker);
        assert_eq!(
            page.by("millrace_topic_produced_records_total", "topic"),
            named
        );
        assert_eq!(page.get("millrace_omitted_topics"), omitted);
        assert_eq!(page.get("millrace_produced_records_total"), total);
        let series = page.series.values().flat_map(|series| series.keys());
        assert_eq!(
            series.filter(|labels| labels.contains_key("topic")).count(),
            2 * 4
        );
    };
    write("b", 1);
    write("c", 2);
    write("d", 4);
    check([("b", 1.0), ("c", 2.0)], 1.0, 7.0);
    write("a", 3);
    check([("a", 3.0), ("b", 1.0)], 2.0, 10.0);
    // A topic that comes back, or is made again, starts from nothing.
    let names = vec![name("a"), name("b")];
    let deletion = DeleteTopicsRequest::default().with_topic_names(names);
    broker.call(5, &deletion.with_timeout_ms(30_000));
    write("a", 1);
    check([("a", 1.0), ("c", 0.0)], 1.0, 11.0);
}

#[test]
fn the_groups_that_are_furthest_behind_get_the_series() {
    let broker = launch().flag("metrics-groups", "3").start();
    // More partitions than one step of a walk takes.
    let (wide, narrow) = (
        broker.topic("wide", 70, &[]),
        broker.topic("narrow", 1, &[]),
    );
    let one = batch("x");
    let all = Vec::from_iter((0..70).map(|index| (index, &one)));
    broker.call(9, &wide.produce(&all));
    broker.call(9, &narrow.produce(&all[..1]));
    for number in 0..20 {
        let member = Member::outside(&broker, &format!("g{number:02}"));
        let offsets = (0..70).map(|index| ("wide", index, i64::from(index >= number)));
        store(&broker, &member, &Vec::from_iter(offsets));
        store(&broker, &member, &[("narrow", 0, 0)]);
    }
    let page = Page::of(&broker);
    let worst = [("g17", 17.0), ("g18", 18.0), ("g19", 19.0)];
    assert_eq!(page.by("millrace_group_lag_records", "group"), worst);
    let committed = worst.map(|(group, lag)| (group, 70.0 - lag));
    assert_eq!(
        page.by("millrace_group_committed_offsets", "group"),
        committed
    );
    assert_eq!(page.by("millrace_group_members", "group").len(), 3);
    assert_eq!(page.get("millrace_groups"), 20.0);
    assert_eq!(page.get("millrace_omitted_groups"), 37.0);
    assert_eq!(page.get("millrace_lag_records"), 190.0 + 20.0);
}

#[test]
fn any_group_id_is_one_label_of_its_own() {
    let broker = launch().start();
    broker.topic("t", 1, &[]);
    let forged = "x\",topic=\"t\"} 9\nmillrace_disk_full 1\n# \\ é";
    let long = ["a", "b"].map(|end| "é".repeat(10_000) + end);
    for group in [forged, "", "tab\t", "tab\r", "tab?", &long[0], &long[1]] {
        store(
            &broker,
            &Member::outside(&broker, group),
            &[("t", 0, i64::MAX)],
        );
    }
    let page = Page::of(&broker);
    let lags = page.by("millrace_group_lag_records", "group");
    assert_eq!(lags.len(), 7);
    assert!(lags.iter().all(|(id, lag)| id.len() <= 274 && *lag == 0.0));
    for id in [forged, "", "tab?"] {
        assert!(lags.contains(&(id, 0.0)), "{id:?}");
    }
    assert_eq!(page.get("millrace_disk_full"), 0.0);
}

#[test]
fn a_limit_that_is_no_count_is_refused() {
    for (flag, value) in [("metrics-topics", "20001"), ("metrics-groups", "-1")] {
        assert_refuses(launch().flag(flag, value).command(), &[flag, "0 to 20000"]);
    }
}

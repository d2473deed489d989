use super::*;

#[test]
fn a_mistake_is_reported_with_its_line_and_key() {
    let cases = [
        ("rate = 1\nduration = 10s", 2, "in `duration = 10s`"),
        ("rate = 1\nrate = 2", 2, "duplicate key, in `rate = 2`"),
        (
            "rate = 1\r\n\r\npartitons = 2",
            3,
            "`partitons`; did you mean `partitions`?",
        ),
        ("record_size = 20", 1, "did you mean `record-size`?"),
        ("compression = 'lz4'", 1, "did you mean `codec`?"),
        ("[zzz]", 1, "the keys are name, partitions"),
        (
            "producers = '4'",
            1,
            "producers must be a whole number such as 4, not '4'",
        ),
        ("producers = -1", 1, "producers must be a whole number"),
        ("linger = 5", 1, "linger must be a time"),
        (
            "acks = 2",
            1,
            r#"acks must be one of "0", "1", "all", not 2"#,
        ),
        ("record-size = [1, 2, 3]", 1, "record-size must be a size"),
        (
            "record-size = [200, 100]",
            1,
            "record-size must list the smaller size first",
        ),
        (
            "rate = 1\nrecord-size = [16, '1GiB']",
            2,
            "record-size must be from 16 to",
        ),
        ("rate = 0", 1, "rate must be from 1 to 20000000, not 0"),
        (
            "rate = 1\nlinger = '11s'",
            2,
            "linger must be from 0s to 10s, not 11s",
        ),
        ("rate = 1\nreplicas = 0", 2, "replicas must be from 1"),
        (
            "rate = 1\nkeys = 5\nkey-distribution = 'zipf'\nzipf-exponent = nan",
            4,
            "zipf-exponent must be from",
        ),
        (
            "rate = 1\nacks = 1\nidempotent = true",
            3,
            "idempotent needs acks",
        ),
        (
            "rate = 1\nacks = 0\nin-flight = 2",
            3,
            "in-flight does nothing",
        ),
        ("rate = 1\nfollow = true\nacks = 1", 2, "follow resends"),
        (
            "rate = 1\nbytes = 1\nduration = '1s'",
            2,
            "bytes cannot be used with duration",
        ),
        ("rate = 1\np99-limit = '5ms'", 2, "p99-limit needs sweep"),
        ("rate = 'max'\nsweep = true", 2, "sweep needs a rate"),
        ("rate = 'max'\nkeys = 9", 2, "keys needs a rate"),
        (
            "rate = 1\nkeys = 9\nspread = 'sticky'",
            2,
            "keys needs spread",
        ),
        (
            "rate = 1\ngroups = 1\nconsumers = 2",
            3,
            "consumers must not outnumber",
        ),
        (
            "rate = 1\nabort-every = 9",
            2,
            "abort-every needs transaction-records",
        ),
        (
            "rate = 1\ntransaction-records = 0",
            2,
            "transaction-records must be from 1",
        ),
        (
            "rate = 1\ntransaction-records = 20000",
            2,
            "transaction-records × record-size must be",
        ),
        (
            "rate = 1\ntransaction-records = 2\nabort-every = 1",
            3,
            "abort-every must be from 2",
        ),
        (
            "rate = 1\ntransaction-records = 2\nacks = 1",
            2,
            "transaction-records needs idempotence",
        ),
        (
            "rate = 1\ntransaction-records = 2\nfollow = true",
            3,
            "follow cannot be used with transactions",
        ),
        (
            "rate = 1\ntransaction-records = 2\nin-flight = 1",
            3,
            "in-flight does nothing in transactions",
        ),
        (
            "rate = 'max'\ntransaction-records = 2",
            2,
            "transaction-records needs a rate",
        ),
        ("rate = 1\nbacklog-size = 9", 2, "backlog-size needs beside"),
        (
            "[topic]\nsegment.ms = 1\nrate = 1",
            3,
            "rate is no setting of a topic",
        ),
        (
            "[topic]\ncleanup.policy = ['delete']",
            2,
            "cleanup.policy must be text",
        ),
    ];
    for (text, line, words) in cases {
        let mistake = parse(text, "test").unwrap_err();
        assert!(
            mistake.line == Some(line) && mistake.problem.contains(words),
            "{text}: {mistake:?}"
        );
    }
    assert!(
        parse("", "test")
            .unwrap_err()
            .problem
            .starts_with("rate is missing")
    );
}

#[test]
fn a_topics_settings_may_be_quoted_or_not() {
    let text = "\u{feff}rate = 1\n[topic]\nretention.ms = -1\n'segment.bytes' = 2_000_000\npreallocate = false";
    let settings = parse(text, "test").unwrap().topic_settings;
    let expected = [
        ("preallocate", "false"),
        ("retention.ms", "-1"),
        ("segment.bytes", "2000000"),
    ];
    assert!(
        settings
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .eq(expected),
        "{settings:?}"
    );
}

#[test]
fn the_manual_has_every_key_and_an_example_that_is_valid() {
    let manual = include_str!("../../../../docs/workloads.md");
    for key in KEYS {
        assert!(manual.contains(&format!("\n| `{key}` |")), "{key}");
    }
    let (_, example) = manual.split_once("```toml").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    assert_eq!(parse(example, "test").unwrap().groups, 2);
}

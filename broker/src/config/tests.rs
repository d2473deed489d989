use std::path::Path;

use super::*;

const MIB: u64 = 1 << 20;
const MACHINE: Machine = Machine {
    cores: 8,
    memory_bytes: 64 << 30,
};

fn from_file(content: &[u8]) -> Result<Config, ConfigError> {
    let mut given = Given::default();
    given.set_file(Path::new("node.toml"), content)?;
    Config::new(&given, MACHINE)
}

#[track_caller]
fn refused(result: Result<Config, ConfigError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
    assert!(!message.contains('\n'), "{message}");
}

#[test]
fn every_default_is_valid_and_canonical() {
    for setting in SETTINGS.iter().filter(|row| !row.default.is_empty()) {
        assert_eq!(
            setting.check(setting.default).as_deref(),
            Ok(setting.default)
        );
    }
}

#[test]
fn a_setting_reaches_a_typed_field_unless_it_is_marked_as_having_no_effect() {
    // Some count only for a tiered topic, and a lag in bytes only beside one in time.
    let tiered = [
        ("remote.storage.enable", "true"),
        ("remote.copy.lag.ms", "1"),
    ];
    let typed = |config: Config| {
        let topic = [0, 1, 2].map(|count| {
            let pairs = tiered[..count].iter();
            let overrides = pairs.map(|&(name, value)| (name.into(), value.into()));
            config
                .at_start()
                .for_topic(&Overrides::from_iter(overrides))
        });
        let live = config.at_start().live();
        (
            Config {
                given: BTreeMap::new(),
                ..config
            },
            topic,
            live,
        )
    };
    // Some settings count only with both policies, and a level only with its codec.
    let both = ("log.cleanup.policy", "compact,delete");
    let values = [
        "7",
        "1048577",
        "User:alice",
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "true",
        "false",
        "0.25",
        "compact",
        "gzip",
        "LogAppendTime",
        "classic",
        "range",
        "upgrade",
        "PLAIN",
        "4096",
        "PLAINTEXT://a:1",
        "PLAINTEXT:SSL",
        "PEM",
        "required",
        "RULE:a/b/",
        "User:a",
        "TLSv1.3",
        "TLS_AES_128_GCM_SHA256",
        "10.0.0.7:200",
    ];
    for setting in SETTINGS {
        let Some(name) = setting.broker_name else {
            continue;
        };
        let codec = name
            .strip_prefix("compression.")
            .and_then(|rest| rest.strip_suffix(".level"));
        let codec = ("compression.type", codec.unwrap_or("producer"));
        let defaults = typed(Config::from_pairs(&[both, codec]).unwrap());
        let mut others = values.iter().filter(|value| **value != setting.default);
        let changed =
            others.find_map(|value| Config::from_pairs(&[both, codec, (name, value)]).ok());
        let changed = typed(changed.expect(name));
        assert_eq!(changed != defaults, setting.no_effect.is_none(), "{name}");
        // A `Config` is never read again.
        assert!(!setting.is_live || changed.0 == defaults.0, "{name}");
    }
}

#[test]
fn the_finest_unit_that_is_given_counts() {
    let cleanup = |pairs: &[(&str, &str)]| {
        let config = Config::from_pairs(pairs).unwrap();
        config.at_start().for_topic(&NO_OVERRIDES).cleanup
    };
    let all = [
        ("log.retention.hours", "2"),
        ("log.retention.minutes", "3"),
        ("log.retention.ms", "4"),
    ];
    let retention = [0, 1, 2, 3].map(|count| cleanup(&all[..count]).retention_ms.unwrap());
    assert_eq!(retention, [604_800_000, 7_200_000, 180_000, 4]);
    assert_eq!(cleanup(&[("log.retention.hours", "-1")]).retention_ms, None);
    let rolls = cleanup(&[("log.roll.hours", "2"), ("log.roll.jitter.hours", "1")]);
    assert_eq!(
        (rolls.segment_ms, rolls.segment_jitter_ms),
        (7_200_000, 3_600_000)
    );
    refused(from_file(b"log.retention.hours = 0"), "-1 for no limit");
}

#[test]
fn a_fraction_reads_back_as_kafka_prints_it() {
    let ratio = Setting::of_topic("min.cleanable.dirty.ratio").unwrap();
    let rate = Setting::of_broker("log.cleaner.io.max.bytes.per.second").unwrap();
    for (setting, given, printed) in [
        (ratio, ".10", "0.1"),
        (ratio, "0", "0.0"),
        (ratio, "0.0001", "1.0E-4"),
        (rate, "1048576", "1048576.0"),
        (rate, "10485760", "1.048576E7"),
    ] {
        assert_eq!(setting.check(given).as_deref(), Ok(printed));
    }
}

#[test]
fn flags_variables_and_the_file_say_the_same_things() {
    let (mut flags, mut variables) = (Given::default(), Given::default());
    flags.set("node-id", "7", Origin::CommandLine).unwrap();
    flags
        .set("num.partitions", "3", Origin::CommandLine)
        .unwrap();
    variables.set_variable("MILLRACE_NODE_ID", "7").unwrap();
    variables
        .set_variable("MILLRACE_NUM_PARTITIONS", "3")
        .unwrap();
    let config = Config::new(&flags, MACHINE).unwrap();
    assert_eq!((config.node_id, config.num_partitions), (NodeId(7), 3));
    assert_eq!(Config::new(&variables, MACHINE).unwrap(), config);
    for file in [
        "node-id = 7\nnum.partitions = 3",
        "node-id = '7'\n[set]\n\"num.partitions\" = 3\n",
        "\u{feff}node-id = 7\r\n[set]\r\nnum.partitions = ' 3 ' # three\r\n",
    ] {
        assert_eq!(from_file(file.as_bytes()).unwrap(), config, "{file:?}");
    }
}

#[test]
fn sizes_and_times_may_have_units() {
    for (key, value, bare) in [
        ("log.retention.ms", "7d", "604800000"),
        ("log.retention.ms", "1h 30m", "5400000"),
        ("log.retention.hours", "2 Weeks", "336"),
        ("offsets.retention.minutes", "1.5h", "90"),
        ("quota.window.size.seconds", "1min", "60"),
        ("spin-us", "1ms", "1000"),
        ("log.segment.bytes", "1G", "1073741824"),
        ("log.retention.bytes", "1.5 GiB", "1610612736"),
        ("message.max.bytes", "8mb", "8388608"),
        ("log.cleaner.dedupe.buffer.size", "64MiB", "67108864"),
        ("log.cleaner.io.max.bytes.per.second", "1M", "1048576"),
        ("leader.replication.throttled.rate", "10M", "10485760"),
    ] {
        let with_unit = from_file(format!("{key} = '{value}'").as_bytes()).unwrap();
        let plain = from_file(format!("{key} = {bare}").as_bytes()).unwrap();
        assert_eq!(with_unit, plain, "{key}");
    }
}

#[test]
fn a_dotted_key_needs_no_quotes_even_if_it_starts_with_another() {
    let bare = "max.connections = 9\nmax.connections.per.ip = 0x5\n";
    let quoted = "[set]\n'max.connections' = 9\n\"max.connections.per.ip\" = 5";
    let utf16 = "\u{feff}".encode_utf16().chain(bare.encode_utf16());
    let utf16 = Vec::from_iter(utf16.flat_map(u16::to_le_bytes));
    let config = from_file(quoted.as_bytes()).unwrap();
    assert_ne!(config, from_file(b"").unwrap());
    assert_eq!(from_file(bare.as_bytes()).unwrap(), config);
    assert_eq!(from_file(&utf16).unwrap(), config);
}

#[test]
fn an_unknown_key_names_the_nearest() {
    refused(
        from_file(b"\nlog.dirs = 'x'"),
        "on line 2 of \"node.toml\"; the nearest is data-dir",
    );
    refused(from_file(b"SEEDS = 'x'"), "the nearest is seeds");
    refused(from_file(b"data_dir = 'x'"), "the nearest is data-dir");
    refused(
        from_file(b"num.partition = 2"),
        "the nearest is num.partitions",
    );
    refused(from_file(b"segment.ms = 2"), "the nearest is log.roll.ms");
    let error = Given::default()
        .set_variable("MILLRACE_SHARD", "2")
        .unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("the nearest is MILLRACE_SHARDS")
    );
}

#[test]
fn a_bad_file_or_value_names_its_place_and_cause() {
    refused(from_file(b"shards = 1\nlisten = a:1"), "line 2 is not TOML");
    refused(from_file("shards\u{a0}= 1".as_bytes()), "it has U+00A0");
    refused(from_file("\nrack = “a”".as_bytes()), "it has U+201C");
    refused(from_file(b"\n# caf\xe9"), "line 2 is not UTF-8");
    refused(from_file(b"memory = 1GiB # all"), "in quotes, as \"1GiB\"");
    refused(from_file(b"shards: 2"), "write KEY = VALUE");
    refused(from_file(b"[[seeds]]\na = 1"), "on line 1 must be text");
    refused(from_file(b"log.retention.ms = '6M'"), "minutes or months");
    refused(from_file(b"log.retention.ms = '1GiB'"), "or a time such as");
    refused(
        from_file(b"log.roll.hours = '90min'"),
        "whole number of hours",
    );
    refused(from_file(b"log.segment.bytes = '2GiB'"), "to 2147483647");
    refused(from_file(b"num.partitions = '1k'"), "a whole number");
    refused(
        from_file(b"num.partitions = 1\n[set]\nnum.partitions = 2"),
        "twice, on lines 1 and 3",
    );
    refused(
        from_file(b"\r\n\nnum.partitions = 0"),
        "on line 3 of \"node.toml\": it must be a whole number from 1",
    );
    refused(from_file(b"listen = 'PLAINTEXT://a:1'"), "HOST:PORT");
    refused(
        from_file(b"advertise = '[::]:9092'"),
        "clients can connect to",
    );
    refused(
        from_file(b"shards = 4\nmemory = '128M'"),
        "--memory 256MiB or more",
    );
    refused(
        from_file(b"group.max.session.timeout.ms = 1"),
        "must not be above",
    );
    refused(
        from_file(b"group.consumer.session.timeout.ms = 5000"),
        "group.consumer.heartbeat.interval.ms must be below",
    );
    refused(
        from_file(b"group.consumer.assignors = ''"),
        "must have an assignor",
    );
    refused(
        from_file(b"group.coordinator.rebalance.protocols = 'consumer'"),
        "must have classic",
    );
}

#[test]
fn assignors_go_by_their_names_or_by_kafkas_classes() {
    let list = "org.apache.kafka.coordinator.group.assignor.RangeAssignor, uniform, range";
    let config = Config::from_pairs(&[("group.consumer.assignors", list)]).unwrap();
    let assignors = config.consumer_groups.assignors;
    assert_eq!(assignors, [Assignor::Range, Assignor::Uniform]);
}

#[test]
fn shards_and_memory_default_to_what_the_machine_has() {
    let divide = |shards, total_mib: Option<u64>, machine_mib: u64| {
        let machine = Machine {
            cores: 8,
            memory_bytes: machine_mib * MIB,
        };
        let (shards, memory) =
            memory::divide(shards, total_mib.map(|mib| mib * MIB), machine).unwrap();
        (
            shards,
            memory.total_bytes / MIB,
            memory.storage_bytes as u64 / MIB,
        )
    };
    assert_eq!(divide(None, None, 65_536), (8, 8192, 512));
    assert_eq!(divide(None, None, 4096), (8, 2048, 128));
    assert_eq!(divide(None, None, 512), (4, 256, 32));
    assert_eq!(divide(None, Some(128), 65_536), (2, 128, 32));
    assert_eq!(divide(Some(1), None, 65_536), (1, 1024, 512));
}

#[test]
fn a_topic_takes_its_own_value_then_the_brokers() {
    let config =
        Config::from_pairs(&[("message.max.bytes", "100"), ("min.insync.replicas", "2")]).unwrap();
    let overrides = config
        .at_start()
        .check_topic(
            ["replaced", " 0200"].map(|value| ("max.message.bytes", Some(value))),
            false,
        )
        .unwrap();
    let topic = config.at_start().for_topic(&overrides);
    assert_eq!(
        (
            topic.max_message_bytes,
            topic.min_insync_replicas,
            topic.cleanup.segment_bytes
        ),
        (200, 2, 1 << 30)
    );
}

#[test]
fn a_seed_that_listens_on_a_wildcard_finds_its_place_by_its_advertised_host() {
    let id = |pairs: &[(&str, &str)]| {
        let seeds = [("seeds", "a:9093,b:9093,c:9093,c:9193")];
        let config = Config::from_pairs(&[&seeds, pairs].concat());
        config.unwrap().node_id.0
    };
    let any = ("listen", "0.0.0.0:9092");
    assert_eq!(id(&[any, ("advertise", "b:9092")]), 2);
    assert_eq!(id(&[any, ("advertise", "c:9092"), ("peer", ":9193")]), 4);
    assert_eq!(id(&[any, ("advertise", "b:9092"), ("peer", "c:9093")]), 3);
    assert_eq!(id(&[("listen", "c:9092"), ("peer", "[::]:9093")]), 3);
}

//! Flags, variables and the file, and the page that describes them.

use std::fs;

use millrace_broker::config::{OPTIONS, SETTINGS, Setting};

use crate::harness::{Launch, assert_refuses, assert_tables};

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let launch = Launch::new().set("message.max.bytes", "3");
    let file = launch.data_dir().with_file_name("node.toml");
    let content = "\u{feff}[set]\r\nmessage.max.bytes = 1\r\nmin.insync.replicas = 1\r\nlog.retention.ms = 1\r\n";
    fs::write(&file, content).unwrap();
    let broker = launch.start_with(|command| {
        command.env("MILLRACE_CONFIG", &file);
        command.envs([
            ("MILLRACE_MESSAGE_MAX_BYTES", "2"),
            ("MILLRACE_MIN_INSYNC_REPLICAS", "2"),
        ]);
    });
    broker.create_topic("a", 1, &[]);
    let settings = broker.client().topic_settings("a").unwrap();
    let value = |name| {
        settings
            .iter()
            .find(|setting| setting.name == name)
            .unwrap()
            .value
            .as_deref()
            .unwrap()
    };
    assert_eq!(
        ["retention.ms", "min.insync.replicas", "max.message.bytes"].map(value),
        ["1", "2", "3"]
    );
}

#[test]
fn an_unknown_variable_gets_a_warning_that_names_the_nearest() {
    let broker = Launch::new().start_with(|command| _ = command.env("MILLRACE_DATADIR", "x"));
    assert!(
        broker
            .process
            .log()
            .contains("the nearest is MILLRACE_DATA_DIR")
    );
}

#[test]
fn a_bad_configuration_is_refused_in_one_line() {
    for (flag, value, words) in [
        ("set", "num.partition=2", "the nearest is num.partitions"),
        ("set", "num.partitions=1\n2", "whole number"),
        ("shards", "-1", "from 1 to 1024"),
        ("memory", "100M", "--memory 128MiB or more"),
        ("listen", "9092", "HOST:PORT"),
        ("config", "missing.toml", "No such file"),
    ] {
        let launch = Launch::new().flag(flag, value);
        assert_refuses(launch.command(), &[words]);
    }
}

#[test]
fn the_manual_has_the_tables_of_this_build() {
    assert_tables("configuration.md", &tables());
}

fn tables() -> [(&'static str, Vec<String>); 4] {
    let code = |text: Option<&str>| {
        text.filter(|text| !text.is_empty())
            .map_or(String::new(), |text| format!("`{text}`"))
    };
    let options = OPTIONS.iter().map(|option| {
        format!(
            "| `--{} {}` | {} | {} |",
            option.name,
            option.value_name,
            code(option.default),
            option.text
        )
    });
    let rows = |wanted: fn(&Setting) -> bool| {
        let row = |setting: &Setting| {
            let names = match (setting.topic_name, code(setting.broker_name)) {
                (Some(topic_name), broker_name) => [code(Some(topic_name)), broker_name],
                (None, name) => [name, if setting.is_live { "yes" } else { "" }.to_owned()],
            };
            format!(
                "| {} | {} | {} | {} |",
                names.join(" | "),
                code(Some(setting.default)),
                setting.kind.allowed(),
                setting.documentation()
            )
        };
        SETTINGS
            .iter()
            .filter(|setting| wanted(setting))
            .map(row)
            .collect()
    };
    [
        ("| Flag | Default | Meaning |", options.collect()),
        (
            "| Broker setting | Live | Default | Values | Meaning |",
            rows(|setting| setting.topic_name.is_none()),
        ),
        (
            "| Topic setting | Broker's name | Default | Values | Meaning |",
            rows(|setting| setting.topic_name.is_some() && setting.no_effect.is_none()),
        ),
        (
            "| Topic setting | Broker's name | Default | Values | Meaning in Kafka |",
            rows(|setting| setting.topic_name.is_some() && setting.no_effect.is_some()),
        ),
    ]
}

//! `millrace quota`.

use kafka_protocol::messages::DescribeClientQuotasRequest;
use serde_json::json;

use super::{assert_misused, rows};
use crate::harness::Broker;
use crate::quotas::describe;

#[test]
fn quotas_are_set_listed_and_deleted() {
    let broker = Broker::start();
    let run = |line: &str| broker.run(&format!("quota {line}"), b"");
    assert_eq!(
        run("set --user billing --producer-byte-rate 10MiB").text(),
        "Set producer_byte_rate=10MiB for user \"billing\"\n"
    );
    let stored = describe(&broker, &DescribeClientQuotasRequest::default());
    assert_eq!(stored.unwrap(), ["user=billing p:10485760"]);
    run("set --user billing --consumer-byte-rate 1kB").text();
    run("set --default-user --client-id etl --consumer-byte-rate 2KiB").text();
    run("set --default-client-id --producer-byte-rate 1 --consumer-byte-rate 1GiB").text();
    assert_eq!(
        rows(&run("list").text()),
        [
            "- <default> 1 1GiB",
            "<default> etl - 2KiB",
            "billing - 10MiB 1000"
        ]
    );

    run("delete --default-client-id").assert_fails(&["1GiB", "--yes"]);
    run("delete --yes --default-client-id").text();
    run("delete --yes --default-user --client-id etl").text();
    run("delete --yes --user billing --consumer-byte-rate").text();
    run("delete --yes --user billing --consumer-byte-rate").assert_fails(&["no such quota"]);
    assert_eq!(
        run("list --format json").json(),
        json!([{
            "user": "billing", "default_user": false, "client_id": null, "default_client_id": false,
            "producer_byte_rate": 10 << 20, "consumer_byte_rate": null,
        }])
    );

    for (line, words) in [
        ("set --user a", "--producer-byte-rate"),
        ("set --producer-byte-rate 1", "--user"),
        (
            "set --user a --default-user --producer-byte-rate 1",
            "cannot be used with",
        ),
        ("set --user a --producer-byte-rate 0", "such as 10MiB"),
        ("delete", "--user"),
    ] {
        assert_misused(run(line), words);
    }
    run(&format!(
        "set --user {} --producer-byte-rate 1",
        "a".repeat(513)
    ))
    .assert_fails(&["512"]);
}

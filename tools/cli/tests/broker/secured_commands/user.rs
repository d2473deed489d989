//! `millrace user`.

use serde_json::json;

use super::{Secured, assert_misused, rows};

/// Whether a password gets in by PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
fn logins(site: &Secured, password: &str) -> [bool; 3] {
    ["PLAIN", "SCRAM-SHA-256", "scram-sha-512"].map(|mechanism| {
        let flags = site.flags("ann", password);
        let line = format!("topic list {flags} --sasl-mechanism {mechanism}");
        let outcome = site.broker.run(&line, b"");
        let is_in = outcome.code == Some(0);
        if !is_in {
            outcome.assert_fails(&["cannot log in", "check the user and its password"]);
        }
        is_in
    })
}

#[test]
fn a_user_logs_in_with_its_latest_password_until_it_is_deleted() {
    let site = Secured::start();
    let first = " pässword, =with: spaces ";
    let created = site.run("user create ann", &format!("{first}\r\n"));
    assert_eq!(created.text(), "Created user \"ann\"\n");
    assert_eq!(logins(&site, first), [true; 3]);
    (site.run("user create ann", "other")).assert_fails(&["exists", "millrace user password"]);

    let file = site.broker.file("new", "second");
    site.run(&format!("user password ann --password-file {file}"), "")
        .text();
    assert_eq!(logins(&site, first), [false; 3]);
    assert_eq!(logins(&site, "second"), [true; 3]);
    assert_eq!(
        rows(&site.run("user list", "").text())[1..],
        ["ann SCRAM-SHA-256,SCRAM-SHA-512 4096,4096"]
    );

    let line = "user password ann --mechanism SCRAM-SHA-512 --iterations 5000";
    site.run(line, "third").text();
    assert_eq!(logins(&site, "second"), [false; 3]);
    site.run("user password ann", "fourth").text();
    assert_eq!(logins(&site, "fourth"), [true, false, true]);
    assert_eq!(
        site.run("user list --format json", "").json()[1],
        json!({ "name": "ann", "credentials": [{ "mechanism": "SCRAM-SHA-512", "iterations": 5000 }] })
    );

    (site.run("user delete ann", "")).assert_fails(&["--yes"]);
    (site.run("user delete anne", "")).assert_fails(&["did you mean \"ann\""]);
    let deleted = site.run("user delete ann --yes --format json", "");
    assert_eq!(deleted.json(), json!({ "deleted": "ann" }));
    assert_eq!(logins(&site, "fourth"), [false; 3]);
}

#[test]
fn what_cannot_be_done_to_a_user_says_why() {
    let site = Secured::start();
    for (line, input, words) in [
        ("user delete nobody", "", "there is no user"),
        ("user password nobody", "secret", "there is no user"),
        ("user create a", "\n", "standard input: it is empty"),
        ("user create a", "one\ntwo\n", "one line"),
        (
            "user create a --password-file none",
            "",
            "\"none\": No such file",
        ),
    ] {
        site.run(line, input).assert_fails(&[words]);
    }
    assert_misused(site.run("user create a --iterations 10", "x"), "4096");
    assert_misused(site.run("user create a --mechanism PLAIN", "x"), "SCRAM");
    (site.run("user delete admin --yes", "")).assert_fails(&["superuser"]);
    assert_eq!(
        rows(&site.run("user list", "").text()),
        ["admin SCRAM-SHA-256,SCRAM-SHA-512 4096,4096"]
    );

    site.broker.add_user("bob");
    (site.run_as("bob", "user create a", "x")).assert_fails(&["millrace acl create"]);
}

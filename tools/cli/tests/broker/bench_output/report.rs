use std::fs::File;

use millrace_bench::plot::figure;
use serde_json::{Value, json};

use super::Home;
use crate::harness::{Broker, Outcome, millrace};

fn short_run(broker: &Broker, flags: &str) -> Value {
    let line = format!("bench light --warm-up 0s --duration 100ms --format json {flags}");
    broker.run(&line, b"").json()
}

fn report(home: &Home, rest: &str) -> Outcome {
    home.run(millrace(&format!("bench report {rest}")))
}

#[test]
fn a_page_has_the_runs_figures_and_plots_and_their_labels_as_text() {
    let (broker, home) = (Broker::start(), Home::new());
    let runs = [200, 400].map(|rate| short_run(&broker, &format!("--rate {rate} --label <i>&é")));
    home.write("a.json", runs[0].to_string());
    home.write("b.json", format!("\u{feff}{}\r\n", runs[1]));

    let one = report(&home, "a.json").text();
    assert!(one.contains("Latency by percentile") && one.contains("Latency over time"));
    assert!(!one.contains("Latency against rate"));

    assert_eq!(report(&home, "a.json b.json -o page.html").text(), "");
    let page = home.read("page.html");
    assert!(page.contains("Latency against rate"));
    for (run, rate) in runs.iter().zip([200, 400]) {
        let name = format!("&lt;i&gt;&amp;é, {rate}/s");
        let p50_ms = run["turns"][0]["end_to_end"]["p50_us"].as_f64().unwrap() / 1e3;
        assert!(page.contains(&format!("{name}</th><td>{}</td>", figure(p50_ms))));
        assert!(page.contains(&format!("\n{name}\n</text>")));
    }
    for text in ["<i>", "<script", "href", "src=", "url("] {
        assert!(!page.contains(text), "{text}");
    }
}

#[test]
fn a_sweep_is_shown_at_its_held_rate_and_a_failed_check_is_not_hidden() {
    let (broker, home) = (Broker::start(), Home::new());
    let [mut run, higher] = [300, 700].map(|rate| short_run(&broker, &format!("--rate {rate}")));
    run["turns"] = json!([run["turns"][0], higher["turns"][0]]);
    run["held_rate"] = json!(300);
    run["faults"]["lost"] = json!(2);
    run["turns"][0].as_object_mut().unwrap().remove("curves");
    home.write("sweep.json", run.to_string());
    let page = report(&home, "sweep.json").text();
    for text in [
        ">sweep</th>",
        "held 300",
        "Latency against rate",
        "2 lost",
        "has no curves",
    ] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn a_file_that_is_no_run_is_refused_by_name_and_no_page_is_written() {
    let (broker, home) = (Broker::start(), Home::new());
    let mut run = short_run(&broker, "--rate 100");
    let good = run.to_string();
    home.write("good", &good);
    run["turns"] = json!([]);
    let cases = [
        (" \n", "empty"),
        ("light: partitions 16", "line 1"),
        (&good[..good.len() / 2], "EOF"),
        ("{}", "missing field `workload`"),
        (&run.to_string(), "no measured turn"),
    ];
    for (text, cause) in cases {
        home.write("bad", text);
        report(&home, "good bad -o page").assert_fails(&["\"bad\"", cause]);
    }
    let huge = File::create(home.0.path().join("bad")).unwrap();
    huge.set_len(1 << 36).unwrap();
    report(&home, "bad -o page").assert_fails(&["over 32 MiB"]);
    report(&home, "missing -o page").assert_fails(&["\"missing\"", "No such file"]);
    report(&home, &["good"; 33].join(" ")).assert_fails(&["up to 32 runs, not 33"]);
    report(&home, "good -o ./good").assert_fails(&["would overwrite"]);
    assert_eq!(home.read("good"), good);
    assert_eq!(home.names().len(), 2);
}

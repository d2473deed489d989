//! Subscriptions by regular expression.

use super::*;

fn topics_of(w: &World, client: &Client) -> String {
    let topics = by_topic(&client.owned).into_iter();
    Vec::from_iter(topics.map(|(id, _)| w.topics.name(id).unwrap())).join(" ")
}

#[test]
fn an_expression_must_match_the_whole_name() {
    for (pattern, matched) in [
        ("log", "log"),
        ("log.*", "log log.a logxa"),
        ("t|log", "t log"),
        (r"(^log\..*)|(^x)", "log.a"),
        (r"\Qlog.\E\w{1,200}", "log.a"),
        (r"b\p{L}+", "blog"),
        (r"(?i)B\w+", "blog"),
        (r"\\Q|é", ""),
    ] {
        let mut w = World::new();
        for topic in ["log", "log.a", "logxa", "blog"] {
            w.create_topic(topic);
        }
        let a = w.enter(matching("a", pattern));
        assert_eq!(topics_of(&w, &a), matched, "{pattern}");
    }
}

#[test]
fn an_expression_that_cannot_be_used_is_refused_with_the_cause() {
    let mut w = World::new();
    for (pattern, cause) in [
        ("[", "unclosed character class"),
        ("a)(b", "unopened group"),
        ("a\\", "incomplete escape"),
        ("(?=a)", "look-around"),
        (r"(?i)(?:\p{Any}){0}", "ignores case"),
        (r"(?iu:[\x00-\x{10FFFF}])", "ignores case"),
        ("(a{1000}){1000}", "compiles to more than"),
        (&"a".repeat(MAX_PATTERN_BYTES + 1), "longer than"),
    ] {
        w.refuses(matching("a", pattern), InvalidRegularExpression, cause);
    }
    assert_eq!(w.kind(), "none");
    let names = Vec::from_iter((0..700).map(|n| format!("topic-{n:04}")));
    let a = w.enter(matching("a", &format!("t|{}", names.join("|"))));
    assert_eq!(topics_of(&w, &a), "t");
}

#[test]
fn topics_that_come_and_go_later_are_matched() {
    let mut w = World::new();
    let mut a = w.enter(matching("a", "u.*"));
    w.create_topic("u");
    w.create_topic("v");
    assert_eq!(w.poll(&mut a), "");
    w.wait(RESCAN_PAUSE);
    assert_eq!(w.poll(&mut a), "u0 u1 u2 u3");
    let epoch = a.epoch;
    w.restart();
    assert_eq!((&*w.poll(&mut a), a.epoch), ("u0 u1 u2 u3", epoch));
    w.delete_topic("u");
    assert_eq!(w.poll(&mut a), "");
}

#[test]
fn many_topics_are_matched_in_steps_and_keep_their_readers_meanwhile() {
    let mut w = World::new();
    (0..2000).for_each(|n| w.create_topic(&format!("topic-{n:04}")));
    let mut a = w.enter(matching("a", "topic-.000"));
    assert_eq!(topics_of(&w, &a), "");
    w.wait_s(1);
    w.poll(&mut a);
    assert_eq!(topics_of(&w, &a), "topic-0000 topic-1000");
    w.create_topic("topic-2000");
    w.restart();
    w.poll(&mut a);
    assert_eq!(topics_of(&w, &a), "topic-0000 topic-1000");
    w.wait_s(1);
    w.poll(&mut a);
    assert_eq!(topics_of(&w, &a), "topic-0000 topic-1000 topic-2000");
}

#[test]
fn an_expression_adds_to_the_named_topics_until_it_is_emptied() {
    let (mut w, [mut a]) = World::of_consumers(["a"]);
    w.create_topic("u");
    for (pattern, topics) in [("t|u", "t u"), ("", "t")] {
        let pattern = Some(pattern.into());
        a.obey(
            w.beat(Beat {
                pattern,
                ..a.report()
            })
            .unwrap(),
        );
        assert_eq!(topics_of(&w, &a), topics);
    }
    let last = w.log.iter().rfind(|record| record.key()[1] == 16);
    assert_eq!(last.unwrap().value(), None);
}

#[test]
fn a_group_has_a_limited_number_of_expressions() {
    let mut w = World::new();
    for n in 0..MAX_PATTERNS {
        w.enter(matching(&n.to_string(), &n.to_string()));
    }
    w.refuses(matching("a", "new"), GroupMaxSizeReached, "32 different");
    w.enter(matching("a", "0"));
    assert_eq!(w.enter(matching("1", "t")).owned.len(), 4);
}

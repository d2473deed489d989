//! Finds where two outcomes differ, field by field.
//!
//! The elements of a list are paired by what names them, so a path reads
//! `Topics[a].Partitions[0].ErrorCode`. Their order is compared too, except where Kafka's own comes
//! from a hash table or a shuffle.

use serde_json::{Value, json};

/// The value of an element that only the other reply has.
pub const ABSENT: &str = "<absent>";

/// The fields that name an element. The first that it has is used.
const NAMES: [&str; 21] = [
    "Name",
    "Topic",
    "TopicName",
    "TopicId",
    "ResourceName",
    "GroupId",
    "TransactionalId",
    "MemberId",
    "ApiKey",
    "Index",
    "Partition",
    "PartitionIndex",
    "PartitionId",
    "BatchIndex",
    "BaseOffset",
    "ProducerId",
    "Offset",
    "Key",
    "NodeId",
    "ReplicaId",
    "User",
];

/// By API, the lists whose order Kafka leaves to chance.
const UNORDERED: &[(&str, &[&str])] = &[
    (
        "AddPartitionsToTxn",
        &[
            "ResultsByTransaction",
            "TopicResults",
            "ResultsByTopicV3AndBelow",
            "ResultsByPartition",
        ],
    ),
    ("AlterConfigs", &["Responses"]),
    ("AlterUserScramCredentials", &["Results"]),
    ("ConsumerGroupDescribe", &["Groups", "Members"]),
    ("CreatePartitions", &["Results"]),
    ("CreateTopics", &["Topics", "Configs"]),
    ("DeleteGroups", &["Results"]),
    ("DeleteRecords", &["Topics", "Partitions"]),
    ("DeleteTopics", &["Responses"]),
    ("DescribeConfigs", &["Configs"]),
    ("DescribeGroups", &["Groups", "Members"]),
    ("DescribeLogDirs", &["Topics", "Partitions"]),
    ("DescribeProducers", &["ActiveProducers"]),
    ("DescribeTransactions", &["Topics"]),
    ("DescribeUserScramCredentials", &["Results"]),
    (
        "ElectLeaders",
        &["ReplicaElectionResults", "PartitionResult"],
    ),
    ("IncrementalAlterConfigs", &["Responses"]),
    ("JoinGroup", &["Members"]),
    ("ListConfigResources", &["ConfigResources"]),
    ("ListGroups", &["Groups"]),
    ("ListOffsets", &["Topics", "Partitions"]),
    ("ListTransactions", &["TransactionStates"]),
    ("Metadata", &["Topics", "Partitions"]),
    ("OffsetCommit", &["Topics", "Partitions"]),
    ("OffsetDelete", &["Topics", "Partitions"]),
    ("OffsetFetch", &["Topics", "Partitions"]),
    ("Produce", &["Responses", "PartitionResponses"]),
    ("TxnOffsetCommit", &["Topics", "Partitions"]),
    ("WriteTxnMarkers", &["Markers", "Topics", "Partitions"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub path: String,
    pub kafka: Value,
    pub millrace: Value,
    /// The structure of Millrace's reply that the field is in.
    pub beside: Value,
}

pub fn differences(api: &str, kafka: &Value, millrace: &Value) -> Vec<Difference> {
    let unordered = UNORDERED.iter().find(|(name, _)| *name == api);
    let mut walk = Walk {
        unordered: unordered.map_or(&[], |(_, lists)| lists),
        found: Vec::new(),
    };
    match kafka.is_object() && millrace.is_object() {
        true => walk.values("", kafka, millrace),
        false => walk.values("(outcome)", kafka, millrace),
    }
    walk.found
}

struct Walk {
    unordered: &'static [&'static str],
    found: Vec<Difference>,
}

impl Walk {
    fn values(&mut self, path: &str, kafka: &Value, millrace: &Value) {
        match (kafka, millrace) {
            _ if kafka == millrace => {}
            (Value::Object(fields), Value::Object(_)) => {
                // Beside another error, all the rest is bound to differ.
                let errors_differ = kafka["ErrorCode"] != millrace["ErrorCode"];
                let first = self.found.len();
                for name in fields
                    .keys()
                    .filter(|name| !errors_differ || *name == "ErrorCode")
                {
                    let path = format!("{path}.{name}");
                    self.values(path.trim_start_matches('.'), &kafka[name], &millrace[name]);
                }
                for own in self.found[first..]
                    .iter_mut()
                    .filter(|one| one.beside.is_null())
                {
                    own.beside = millrace.clone();
                }
            }
            (Value::Array(a), Value::Array(b)) if a.iter().chain(b).all(Value::is_object) => {
                self.lists(path, a, b);
            }
            _ => self.found.push(Difference {
                path: path.to_owned(),
                kafka: kafka.clone(),
                millrace: millrace.clone(),
                beside: Value::Null,
            }),
        }
    }

    fn lists(&mut self, path: &str, kafka: &[Value], millrace: &[Value]) {
        let ((kafka, first), (millrace, second)) = (merged(kafka), merged(millrace));
        self.values(&format!("{path}(repeated)"), &first, &second);
        let (kafka, millrace, absent) = (labelled(&kafka), labelled(&millrace), json!(ABSENT));
        for (label, element) in &kafka {
            let other = find(&millrace, label).unwrap_or(&absent);
            self.values(&format!("{path}[{label}]"), element, other);
        }
        for (label, element) in millrace.iter().filter(|(l, _)| find(&kafka, l).is_none()) {
            self.values(&format!("{path}[{label}]"), &absent, element);
        }
        if !self
            .unordered
            .contains(&path.rsplit('.').next().unwrap_or(path))
        {
            let (first, second) = (order(&kafka, &millrace), order(&millrace, &kafka));
            self.values(&format!("{path}(order)"), &first, &second);
        }
    }
}

type Labelled<'a> = [(String, &'a Value)];

fn label(element: &Value) -> String {
    let mut names = NAMES.iter().map(|name| &element[name]);
    let name = match names.find(|name| !name.is_null()) {
        Some(Value::String(name)) => name.clone(),
        name => name.map(Value::to_string).unwrap_or_default(),
    };
    match element.get("ResourceType") {
        Some(kind) => format!("{kind}:{name}"),
        None => name,
    }
}

/// Joins the entries that hold nothing but one topic's partitions, and names those that came again.
/// So partitions are compared however they are grouped, and the grouping is one difference.
fn merged(elements: &[Value]) -> (Vec<Value>, Value) {
    let (mut kept, mut repeated) = (Vec::<Value>::new(), Vec::new());
    for element in elements {
        let is_topic = |list: &&str| {
            element[list].is_array() && element.as_object().is_some_and(|all| all.len() == 2)
        };
        let list = ["Partitions", "PartitionResponses"]
            .into_iter()
            .find(is_topic);
        let earlier = kept
            .iter_mut()
            .find(|kept| list.is_some() && label(kept) == label(element));
        match list.zip(earlier) {
            Some((list, earlier)) => {
                let both = [&earlier[list], &element[list]].map(Value::as_array);
                earlier[list] = both.into_iter().flatten().flatten().cloned().collect();
                repeated.push(label(element));
            }
            None => kept.push(element.clone()),
        }
    }
    repeated.sort();
    (kept, repeated.join(", ").into())
}

/// An element that repeats an earlier one's name gets a `'` after it.
fn labelled(elements: &[Value]) -> Vec<(String, &Value)> {
    let mut all = Vec::new();
    for element in elements {
        let mut label = label(element);
        while find(&all, &label).is_some() {
            label.push('\'');
        }
        all.push((label, element));
    }
    all
}

fn find<'a>(elements: &Labelled<'a>, label: &str) -> Option<&'a Value> {
    let found = elements.iter().find(|(known, _)| known == label);
    found.map(|(_, element)| *element)
}

/// The labels of `elements` that `others` has too.
fn order(elements: &Labelled, others: &Labelled) -> Value {
    let labels = elements.iter().map(|(label, _)| label.as_str());
    labels
        .filter(|label| find(others, label).is_some())
        .collect()
}

/// Whether `value` has all that `pattern` has. In a text, `*` stands for anything and `?` for one
/// byte. `>N` stands for any greater number.
pub fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(value), Value::Object(pattern)) => (pattern.iter())
            .all(|(name, pattern)| value.get(name).is_some_and(|value| fits(value, pattern))),
        (Value::Array(value), Value::Array(pattern)) => {
            value.len() == pattern.len() && value.iter().zip(pattern).all(|(v, p)| fits(v, p))
        }
        (Value::String(text), Value::String(pattern)) => glob(text.as_bytes(), pattern.as_bytes()),
        (Value::Number(_), Value::String(pattern)) => {
            let bound = pattern
                .strip_prefix('>')
                .and_then(|bound| bound.parse().ok());
            bound.is_some() && value.as_i64() > bound
        }
        _ => value == pattern,
    }
}

/// Whether `value`, or anything inside it, fits `pattern`.
pub fn holds(value: &Value, pattern: &Value) -> bool {
    fits(value, pattern)
        || match value {
            Value::Object(fields) => fields.values().any(|one| holds(one, pattern)),
            Value::Array(elements) => elements.iter().any(|one| holds(one, pattern)),
            _ => false,
        }
}

pub fn glob(text: &[u8], pattern: &[u8]) -> bool {
    match (pattern.split_first(), text.split_first()) {
        (Some((b'*', rest)), _) => (0..=text.len()).any(|at| glob(&text[at..], rest)),
        (Some((wanted, rest)), Some((byte, text))) => {
            [b'?', *byte].contains(wanted) && glob(text, rest)
        }
        (wanted, byte) => wanted.is_none() && byte.is_none(),
    }
}

//! Takes out of a reply what depends on how a broker stores things, and means nothing to a client.

use serde_json::Value;

use super::chores::list;

pub fn even_out(api: &str, reply: &mut Value) {
    match api {
        "DescribeTransactions" => {
            for topic in parts(reply, "TransactionStates").flat_map(|one| parts(one, "Topics")) {
                // Kafka keeps them in a hash set.
                if let Some(Value::Array(partitions)) = topic.get_mut("Partitions") {
                    partitions.sort_by_key(Value::as_i64);
                }
            }
        }
        "Fetch" => (parts(reply, "Responses").flat_map(|topic| parts(topic, "Partitions")))
            .for_each(even_out_aborted),
        // The rest have no names to be paired by, and Kafka keeps them in hash tables.
        "DescribeAcls" => {
            parts(reply, "Resources").for_each(|resource| sort(resource, "Acls"));
            sort(reply, "Resources");
        }
        "DeleteAcls" => parts(reply, "FilterResults").for_each(|one| sort(one, "MatchingAcls")),
        "AlterClientQuotas" | "DescribeClientQuotas" => {
            for entry in parts(reply, "Entries") {
                sort(entry, "Entity");
                sort(entry, "Values");
            }
            if let Some(Value::Array(entries)) = reply.get_mut("Entries") {
                entries.sort_by_cached_key(|entry| entry["Entity"].to_string());
            }
        }
        "DescribeUserScramCredentials" => {
            parts(reply, "Results").for_each(|user| sort(user, "CredentialInfos"));
        }
        "SaslHandshake" => sort(reply, "Mechanisms"),
        _ => {}
    }
}

fn sort(value: &mut Value, field: &str) {
    if let Some(Value::Array(elements)) = value.get_mut(field) {
        elements.sort_by_cached_key(Value::to_string);
    }
}

fn parts<'a>(value: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let elements = value.get_mut(field).and_then(Value::as_array_mut);
    elements.into_iter().flatten()
}

/// Kafka lists them as they ended, and looks as far as its index of offsets happens to point.
fn even_out_aborted(partition: &mut Value) {
    let last = list(&partition["Records"]["Batches"]).last();
    let last = last.and_then(|batch| batch["BaseOffset"].as_i64());
    if let Some(Value::Array(aborted)) = partition.get_mut("AbortedTransactions") {
        aborted.retain(|one| one["FirstOffset"].as_i64() <= last);
        aborted.sort_by_key(|one| one["FirstOffset"].as_i64());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_abort_that_concerns_a_fetched_batch_is_kept() {
        let reply = |firsts: &[i64]| {
            let aborted = firsts.iter().map(|first| json!({"FirstOffset": first}));
            json!({"Responses": [{"Partitions": [{
                "AbortedTransactions": Value::from_iter(aborted),
                "Records": {"Batches": [{"BaseOffset": 3}, {"BaseOffset": 5}]},
            }]}]})
        };
        let mut given = reply(&[5, 6, 1]);
        even_out("Fetch", &mut given);
        assert_eq!(given, reply(&[1, 5]));
    }
}

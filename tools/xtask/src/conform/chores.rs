//! The requests around the cases, which bring a broker to a known state and are not compared.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError::TransactionalIdNotFound;
use serde_json::{Value, json};

use super::schema::Schemas;
use super::secured;
use super::side::Side;

/// The user whose quota `await_metadata` changes.
const MARKED_USER: &str = "nobody";

/// The versions of each API that a broker advertises, by its name.
pub type Advertised = BTreeMap<String, RangeInclusive<i16>>;

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Takes what `await_metadata` has left out of a reply to DescribeClientQuotas.
pub fn drop_marks(reply: &mut Value) {
    if let Some(Value::Array(entries)) = reply.get_mut("Entries") {
        entries.retain(|entry| entry["Entity"][0]["EntityName"] != MARKED_USER);
    }
}

impl Side<'_> {
    pub fn advertised(&mut self, schemas: &Schemas) -> Result<Advertised> {
        let reply = self.chore("ApiVersions", 0, json!({}), json!({"ErrorCode": 0}))?;
        let apis = list(&reply["ApiKeys"]).iter().map(|api| {
            let number = |field| api[field].as_i64().context("expected a number");
            let name = schemas.with_key(number("ApiKey")?)?.name.clone();
            Ok((
                name,
                number("MinVersion")? as i16..=number("MaxVersion")? as i16,
            ))
        });
        apis.collect()
    }

    /// Kafka makes its coordinators and its first producer ids on demand, and refuses meanwhile.
    pub fn warm_up(&mut self) -> Result<()> {
        if self.is_secured {
            secured::add_users(self.address)?;
        }
        let fine = || json!({"ErrorCode": 0});
        self.chore("InitProducerId", 0, json!({}), fine())?;
        self.chore("FindCoordinator", 0, json!({"Key": "a"}), fine())?;
        self.chore(
            "FindCoordinator",
            1,
            json!({"Key": "a", "KeyType": 1}),
            fine(),
        )?;
        // One-letter names hash to consecutive partitions, so these reach 26 coordinators.
        for group in 'a'..='z' {
            let request = json!({"GroupId": group, "Topics": null});
            self.chore("OffsetFetch", 2, request, fine())?;
            let request = json!({"TransactionalIds": [group]});
            let not_found = json!({"ErrorCode": TransactionalIdNotFound.code()});
            self.chore("DescribeTransactions", 0, request, not_found)?;
        }
        Ok(())
    }

    /// Waits until each of the case's transactions that has been decided has its markers.
    pub fn await_markers(&mut self) -> Result<()> {
        let ending =
            json!({"StateFilters": ["PrepareCommit", "PrepareAbort", "PrepareEpochFence"]});
        let none = json!({"ErrorCode": 0, "TransactionStates": []});
        self.chore("ListTransactions", 0, ending, none).map(drop)
    }

    /// The topics that cases have made. Asking also gives symbols to their ids.
    pub fn topics(&mut self) -> Result<Vec<Value>> {
        let reply = self.chore("Metadata", 12, json!({"Topics": null}), json!({}))?;
        let topics = list(&reply["Topics"]).iter();
        let made = topics.filter(|topic| topic["IsInternal"] == false);
        Ok(made.map(|topic| topic["Name"].clone()).collect())
    }

    /// Returns whether there were any.
    pub fn delete_topics(&mut self) -> Result<bool> {
        let names = self.topics()?;
        if !names.is_empty() {
            self.chore("DeleteTopics", 5, json!({"TopicNames": names}), json!({}))?;
        }
        Ok(!names.is_empty())
    }

    /// Returns whether it could have had any.
    pub fn delete_acls(&mut self) -> Result<bool> {
        if self.is_secured {
            let all = json!({"Filters": [{}]});
            self.chore("DeleteAcls", 1, all, json!({"ErrorCode": 0}))?;
        }
        Ok(self.is_secured)
    }

    /// Waits until Kafka's broker has acted on all that its controller has answered.
    ///
    /// It changes a quota that nobody has, and waits to see that. The broker shows new metadata
    /// before it acts on it, but takes up the next change only afterwards, so this is done twice.
    pub fn await_metadata(&mut self, marks: &mut u32) -> Result<()> {
        for _ in 0..2 {
            *marks += 1;
            let (key, value) = ("producer_byte_rate", f64::from(*marks));
            let change = json!({"Entries": [{
                "Entity": [{"EntityType": "user", "EntityName": MARKED_USER}],
                "Ops": [{"Key": key, "Value": value}],
            }]});
            self.chore("AlterClientQuotas", 1, change, json!({"ErrorCode": 0}))?;
            self.chore(
                "DescribeClientQuotas",
                1,
                json!({}),
                json!({"Value": value}),
            )?;
        }
        Ok(())
    }
}

//! `topic consume --decode`: keys and values as JSON, by their schemas in a registry.
//!
//! A record that cannot be decoded is printed as it is, with a note. A registry that cannot be asked
//! ends the command, as every record after that would come out wrong.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use millrace_client::Security;
use millrace_proto::Offset;
use millrace_schemas::{Cache, Schema, wire};

use crate::remote::{Common, note};
use crate::schema::address::Address;
use crate::schema::registry::Registry;

/// How long a schema is taken to be missing. It may be about to be imported.
const MISSING_FOR: Duration = Duration::from_secs(10);
const MAX_NOTES: usize = 20;

#[derive(clap::Args)]
pub struct Decoding {
    /// Print keys and values that have a schema in the registry as JSON
    #[arg(long)]
    decode: bool,
    /// The registry to ask; it implies --decode [default: $MILLRACE_CLIENT_REGISTRY, or 127.0.0.1:8081]
    #[arg(long, value_name = "HOST:PORT|URL")]
    registry: Option<Address>,
}

impl Decoding {
    pub fn decoder(&self, common: &Common, security: Security) -> Result<Option<Decoder>> {
        let address = match &self.registry {
            Some(address) => address.clone(),
            None if self.decode => Address::usual()?,
            None => return Ok(None),
        };
        let registry = Registry::new(&address, common, security)?;
        Ok(Some(Decoder {
            registry,
            schemas: Cache::default(),
            noted: BTreeSet::new(),
        }))
    }
}

pub struct Decoded {
    pub id: i32,
    /// Or why there is none.
    pub json: Result<String, String>,
}

pub struct Decoder {
    registry: Registry,
    schemas: Cache<i32, Result<Schema, (String, Instant)>>,
    /// The parts and ids that have had a note.
    noted: BTreeSet<(&'static str, Option<i32>)>,
}

impl Decoder {
    /// `part` is `key` or `value`. It gives nothing for one that is null or not in the wire format.
    pub fn decode(
        &mut self,
        part: &'static str,
        place: (i32, Offset),
        bytes: Option<&[u8]>,
    ) -> Result<Option<Decoded>> {
        let Some(bytes) = bytes else { return Ok(None) };
        let Some((id, payload)) = wire::split(bytes) else {
            self.note(
                (part, None),
                place,
                "it is not in the registry's wire format",
            );
            return Ok(None);
        };
        let json = self
            .schema(id)?
            .and_then(|schema| schema.decode(payload).map_err(|error| error.to_string()));
        if let Err(why) = &json {
            self.note((part, Some(id)), place, &format!("schema {id}: {why}"));
        }
        Ok(Some(Decoded { id, json }))
    }

    fn schema(&mut self, id: i32) -> Result<Result<Schema, String>> {
        match self.schemas.get(&id) {
            Some(Ok(schema)) => return Ok(Ok(schema)),
            Some(Err((why, since))) if since.elapsed() < MISSING_FOR => return Ok(Err(why)),
            _ => {}
        }
        let (schema, text_bytes) = self
            .registry
            .parsed(id)
            .with_context(|| format!("cannot get schema {id}"))?;
        self.schemas.insert(
            id,
            text_bytes,
            schema.clone().map_err(|why| (why, Instant::now())),
        );
        Ok(schema)
    }

    fn note(
        &mut self,
        kind: (&'static str, Option<i32>),
        (partition, offset): (i32, Offset),
        why: &str,
    ) {
        if self.noted.len() < MAX_NOTES && self.noted.insert(kind) {
            let (part, why) = (kind.0, crate::terminal::line(why));
            note(&format!(
                "note: the {part} at partition {partition}, offset {offset} is not decoded, nor are others like it: {why}"
            ));
            if self.noted.len() == MAX_NOTES {
                note(
                    "note: no more such notes follow; --format json has the cause for each record",
                );
            }
        }
    }
}

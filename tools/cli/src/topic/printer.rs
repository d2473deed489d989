//! Records on standard output. A pipe or a file gets their bytes as they are, and a terminal gets
//! control characters escaped.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anyhow::Result;
use millrace_proto::Offset;
use millrace_proto::batch::Record;
use millrace_schemas::wire;

use super::decode::Decoder;
use super::{Separator, json};
use crate::position::date;
use crate::remote::{Format, note};
use crate::terminal;

#[derive(clap::Args)]
pub struct Layout {
    /// In text, print these before each value, with a tab after each
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    show: Vec<Field>,
    /// In text, print each record's key and TEXT before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<Separator>,
    /// In text, what follows each record; it takes the escapes \n, \r, \t, \0 and \\
    #[arg(long, value_name = "TEXT", default_value = r"\n")]
    delimiter: Separator,
    /// In text, put nothing after each record
    #[arg(long, conflicts_with = "delimiter")]
    no_delimiter: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Partition,
    Offset,
    Timestamp,
    Headers,
    Key,
    All,
}

pub struct Printer<'a> {
    out: BufWriter<StdoutLock<'static>>,
    layout: &'a Layout,
    format: Format,
    is_terminal: bool,
    decoder: Option<Decoder>,
    has_hinted: bool,
}

impl<'a> Printer<'a> {
    pub fn new(layout: &'a Layout, format: Format, decoder: Option<Decoder>) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, io::stdout().lock()),
            layout,
            format,
            is_terminal: io::stdout().is_terminal(),
            decoder,
            has_hinted: false,
        }
    }

    pub fn print(&mut self, partition: i32, offset: Offset, record: &Record) -> Result<()> {
        if self.format == Format::Json {
            let mut line = json::write(partition, offset, record);
            if let Some(decoder) = &mut self.decoder {
                for (part, bytes) in [("key", &record.key), ("value", &record.value)] {
                    if let Some(decoded) =
                        decoder.decode(part, (partition, offset), bytes.as_deref())?
                    {
                        json::add_decoded(&mut line, part, &decoded);
                    }
                }
            }
            return Ok(writeln!(self.out, "{}", terminal::json(&line))?);
        }
        let layout = self.layout;
        for &field in &layout.show {
            self.field(field, partition, offset, record)?;
        }
        if let Some(Separator(separator)) = &layout.key_separator {
            self.part("key", (partition, offset), record.key.as_deref())?;
            self.out.write_all(separator)?;
        }
        self.part("value", (partition, offset), record.value.as_deref())?;
        if !layout.no_delimiter {
            self.out.write_all(&layout.delimiter.0)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn field(
        &mut self,
        field: Field,
        partition: i32,
        offset: Offset,
        record: &Record,
    ) -> Result<()> {
        match field {
            Field::Partition => write!(self.out, "{partition}")?,
            Field::Offset => write!(self.out, "{offset}")?,
            Field::Timestamp => write!(self.out, "{}", date(record.timestamp.0))?,
            Field::Key => self.part("key", (partition, offset), record.key.as_deref())?,
            Field::Headers => {
                for (place, (key, value)) in record.headers.iter().enumerate() {
                    self.out.write_all(if place > 0 { b"," } else { b"" })?;
                    self.content(Some(key))?;
                    self.out
                        .write_all(if value.is_some() { b"=" } else { b"" })?;
                    self.content(value.as_deref())?;
                }
            }
            Field::All => {
                let all = [
                    Field::Partition,
                    Field::Offset,
                    Field::Timestamp,
                    Field::Headers,
                    Field::Key,
                ];
                return (all.into_iter())
                    .try_for_each(|each| self.field(each, partition, offset, record));
            }
        }
        Ok(self.out.write_all(b"\t")?)
    }

    /// A key or a value, decoded if that was asked for and can be done.
    fn part(
        &mut self,
        part: &'static str,
        place: (i32, Offset),
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        if let Some(decoder) = &mut self.decoder {
            if let Some(Ok(json)) = decoder.decode(part, place, bytes)?.map(|it| it.json) {
                return Ok(self.out.write_all(terminal::json(&json).as_bytes())?);
            }
        } else if self.is_terminal && !self.has_hinted && bytes.and_then(wire::split).is_some() {
            self.has_hinted = true;
            note("note: these records may have schemas; --decode prints them as JSON");
        }
        Ok(self.content(bytes)?)
    }

    fn content(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        let bytes = bytes.unwrap_or_default();
        match self.is_terminal {
            true => self.out.write_all(terminal::bytes(bytes).as_bytes()),
            false => self.out.write_all(bytes),
        }
    }
}

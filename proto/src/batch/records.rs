//! Reading a record set's batches, and a batch's records.

use bytes::{Buf, Bytes};

use super::codec::Inflater;
use super::header::at;
use super::{Batch, BatchError, Codec, HEADER_BYTES};
use crate::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset_delta: i32,
    pub timestamp: Timestamp,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// The batches of a record set. A last one that is cut off ends it, and so does an error.
pub fn split(mut record_set: Bytes) -> impl Iterator<Item = Result<Batch, BatchError>> {
    std::iter::from_fn(move || {
        let next = take_batch(&mut record_set).transpose()?;
        if next.is_err() {
            record_set.clear();
        }
        Some(next)
    })
}

fn take_batch(record_set: &mut Bytes) -> Result<Option<Batch>, BatchError> {
    /// The shortest message of any magic.
    const MIN_LENGTH: i32 = 14;
    let Some(mut field) = record_set.get(at::LENGTH..at::LEADER_EPOCH) else {
        return Ok(None);
    };
    let length = field.get_i32();
    if length < MIN_LENGTH {
        return Err(BatchError::Length(length));
    }
    let size = at::LEADER_EPOCH + length as usize;
    // Kafka looks at the magic before it finds the batch cut off.
    if let Some(&magic @ 3..) = record_set.get(at::MAGIC) {
        return Err(BatchError::Magic(magic as i8));
    }
    if size > record_set.len() {
        return Ok(None);
    }
    match record_set[at::MAGIC] {
        2 => Batch::new(record_set.split_to(size))
            .map(Some)
            .ok_or(BatchError::Length(length)),
        magic => Err(BatchError::Magic(magic as i8)),
    }
}

impl Batch {
    /// The records, decompressed if need be. An error ends them.
    pub fn records(
        &self,
    ) -> Result<impl Iterator<Item = Result<Record, BatchError>> + use<>, BatchError> {
        self.records_with_headers(usize::MAX)
    }

    /// With only the first headers of each. A header takes 32 times its least size once it is read.
    pub fn records_with_headers(
        &self,
        max_headers: usize,
    ) -> Result<impl Iterator<Item = Result<Record, BatchError>> + use<>, BatchError> {
        let mut plain = self.plain(&mut Inflater::default())?;
        let batch = self.clone();
        let mut indexes = 0..self.record_count();
        Ok(std::iter::from_fn(move || {
            let index = indexes.next()?;
            let mut reader = Reader(&plain);
            let Some(record) = reader.record() else {
                indexes = 0..0;
                return Some(Err(BatchError::Malformed(index)));
            };
            let record = record.share(&batch, &plain, max_headers);
            plain.advance(plain.len() - reader.0.len());
            Some(Ok(record))
        }))
    }

    /// The offset delta and the time of the first record whose time is `time` or later.
    pub fn first_at_or_after(
        &self,
        time: Timestamp,
        from_delta: i64,
    ) -> Result<Option<(i32, Timestamp)>, BatchError> {
        if self.max_timestamp() < time {
            return Ok(None);
        }
        let mut inflater = Inflater::default();
        let mut reader = Reader(inflater.plain(self)?);
        for index in 0..self.record_count() {
            let record = reader.record().ok_or(BatchError::Malformed(index))?;
            let found = record.timestamp(self);
            if found >= time && i64::from(record.offset_delta) >= from_delta {
                return Ok(Some((record.offset_delta, found)));
            }
        }
        Ok(None)
    }

    /// The greatest timestamp of the records from this offset delta on.
    pub fn latest_from(&self, from_delta: i64) -> Result<Timestamp, BatchError> {
        self.records_with_headers(0)?
            .try_fold(Timestamp::NONE, |latest, record| {
                record.map(
                    |record| match i64::from(record.offset_delta) >= from_delta {
                        true => latest.max(record.timestamp),
                        false => latest,
                    },
                )
            })
    }

    pub(super) fn plain(&self, inflater: &mut Inflater) -> Result<Bytes, BatchError> {
        Ok(match self.codec()? {
            Codec::None => self.bytes().slice(HEADER_BYTES..),
            _ => Bytes::copy_from_slice(inflater.plain(self)?),
        })
    }

    /// The records as they are stored, which may be compressed.
    pub(super) fn body(&self) -> &[u8] {
        &self.bytes()[HEADER_BYTES..]
    }
}

/// A well-formed record, in place.
pub(super) struct View<'a> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl View<'_> {
    pub fn timestamp(&self, batch: &Batch) -> Timestamp {
        if batch.has_log_append_time() {
            batch.max_timestamp()
        } else {
            Timestamp(batch.base_timestamp().0.wrapping_add(self.timestamp_delta))
        }
    }

    fn share(&self, batch: &Batch, plain: &Bytes, max_headers: usize) -> Record {
        let share = |part| plain.slice_ref(part);
        let mut headers = Reader(self.headers);
        Record {
            offset_delta: self.offset_delta,
            timestamp: self.timestamp(batch),
            key: self.key.map(share),
            value: self.value.map(share),
            headers: std::iter::from_fn(|| headers.header())
                .take(max_headers)
                .map(|(key, value)| (share(key), value.map(share)))
                .collect(),
        }
    }
}

/// The bytes that are still to be read. A method gives `None` if they are malformed.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn record(&mut self) -> Option<View<'a>> {
        let mut fields = Reader(self.bytes()??);
        let _attributes = fields.0.split_off_first()?;
        let timestamp_delta = fields.varlong()?;
        let offset_delta = fields.varint()?;
        let key = fields.bytes()?;
        let value = fields.bytes()?;
        let header_count = u32::try_from(fields.varint()?).ok()?;
        let headers = fields.0;
        for _ in 0..header_count {
            fields.header()?;
        }
        fields.0.is_empty().then_some(View {
            timestamp_delta,
            offset_delta,
            key,
            value,
            headers,
        })
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.bytes()??, self.bytes()?))
    }

    /// `Some(None)` is a null.
    #[inline(always)]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag(5)?.try_into().ok()
    }

    #[inline(always)]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag(10)
    }

    #[inline(always)]
    fn zigzag(&mut self, max_bytes: u32) -> Option<i64> {
        let mut value = 0;
        for position in 0..max_bytes {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Some((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        None
    }
}

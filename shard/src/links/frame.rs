//! The frames of a peer link: a length, a CRC of the body and a CRC of those two, then one message.

use std::future::poll_fn;
use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, BytesMut};
use prost::Message;

use crate::env::Stream;

const HEADER_BYTES: usize = 12;
/// The room that is made for a read, besides what the frame at hand still lacks, and the most of that.
const SPARE_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: usize = 1 << 20;

pub(super) fn encode(message: &impl Message, out: &mut Vec<u8>) {
    let start = out.len();
    out.put_bytes(0, HEADER_BYTES);
    message.encode(out).expect("a vector grows");
    let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
    let mut fields = &mut header[..];
    fields.put_u32_le(u32::try_from(body.len()).expect("a message is under 4 GiB"));
    fields.put_u32_le(crc32c::crc32c(body));
    let crc = crc32c::crc32c(&header[..8]);
    header[8..].copy_from_slice(&crc.to_le_bytes());
}

pub(super) async fn write_all(stream: &impl Stream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(bytes)])).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => bytes.advance(written),
        }
    }
    Ok(())
}

/// Sends one message, on a stream that has no queue.
pub async fn write_frame(stream: &impl Stream, message: &impl Message) -> io::Result<()> {
    let mut bytes = Vec::new();
    encode(message, &mut bytes);
    write_all(stream, &bytes).await
}

/// Takes messages off a stream. Memory grows with the bytes that arrive, not with what they claim.
pub struct FrameReader {
    buffer: BytesMut,
    /// A larger frame is an error.
    pub max_bytes: usize,
}

impl FrameReader {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            max_bytes,
        }
    }

    /// Dropping the future loses nothing.
    pub async fn next<M: Message + Default>(&mut self, stream: &impl Stream) -> io::Result<M> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            let missing = self
                .frame_bytes()?
                .unwrap_or(0)
                .saturating_sub(self.buffer.len());
            if self.buffer.capacity() - self.buffer.len() < missing.clamp(1024, MAX_READ_BYTES) {
                (self.buffer).reserve(missing.min(MAX_READ_BYTES) + SPARE_BYTES);
            }
            let limit = self.buffer.capacity() - self.buffer.len();
            if poll_fn(|cx| stream.poll_read(cx, &mut self.buffer, limit)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// The next message, if all of it has been read.
    pub fn buffered<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        let Some(bytes) = self.frame_bytes()?.filter(|&b| b <= self.buffer.len()) else {
            return Ok(None);
        };
        let mut frame = self.buffer.split_to(bytes).freeze();
        let header = frame.split_to(HEADER_BYTES);
        if crc32c::crc32c(&frame) != (&header[4..]).get_u32_le() {
            return Err(invalid("a frame fails its checksum"));
        }
        M::decode(frame).map(Some).map_err(invalid)
    }

    fn frame_bytes(&self) -> io::Result<Option<usize>> {
        let Some(header) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        if crc32c::crc32c(&header[..8]) != (&header[8..]).get_u32_le() {
            return Err(invalid("it does not speak Millrace's peer protocol"));
        }
        match (&header[..]).get_u32_le() as usize {
            body_bytes if body_bytes > self.max_bytes => Err(invalid("a frame is too large")),
            body_bytes => Ok(Some(HEADER_BYTES + body_bytes)),
        }
    }
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

#[cfg(test)]
mod tests {
    use millrace_proto::peer::Proposal;

    use super::*;

    fn read(bytes: &[u8], max_bytes: usize) -> io::Result<Option<Proposal>> {
        let mut reader = FrameReader::new(max_bytes);
        reader.buffer.extend_from_slice(bytes);
        reader.buffered()
    }

    #[test]
    fn a_frame_is_taken_only_whole_unchanged_and_within_the_limit() {
        let message = Proposal {
            offset: 7,
            batch: "records".into(),
        };
        let mut bytes = Vec::new();
        encode(&message, &mut bytes);
        assert_eq!(read(&bytes, 11).unwrap(), Some(message));
        assert!(read(&bytes, 10).is_err());
        for at in 0..bytes.len() {
            assert_eq!(read(&bytes[..at], 11).unwrap(), None);
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(read(&flipped, 11).is_err(), "byte {at}");
        }
    }
}

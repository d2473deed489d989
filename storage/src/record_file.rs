//! A file that is written whole and read whole: the manifest, a checkpoint or an index.
//!
//! After the magic number and version come records, each with its length and CRC, and then an
//! end mark. Each CRC continues from the one before, so a missing record shows too.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::FORMAT_VERSION;
use crate::disk::{BLOCK_BYTES, Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result, StorageError};

pub(crate) type Magic = [u8; 8];
pub(crate) const PREAMBLE_BYTES: usize = 12;

/// Stands in place of a length after the last record.
const END: u32 = u32::MAX;
/// Small enough that a journal write does not wait long behind one.
const PIECE_BYTES: usize = 256 * 1024;
const READ_BYTES: usize = 4 * 1024 * 1024;

pub(crate) fn put_preamble(out: &mut impl BufMut, magic: &Magic) {
    out.put_slice(magic);
    out.put_u32_le(FORMAT_VERSION);
}

pub(crate) fn check_preamble(mut bytes: &[u8], magic: &Magic, path: &Path) -> Result<()> {
    if bytes.len() < PREAMBLE_BYTES || !bytes.starts_with(magic) {
        return Err(StorageError::damaged(path, "its magic number is wrong"));
    }
    bytes.advance(magic.len());
    match bytes.get_u32_le() {
        FORMAT_VERSION => Ok(()),
        version => Err(StorageError::Version {
            path: path.to_owned(),
            version,
        }),
    }
}

/// Writes `bytes` at `position`, with zeros up to the end of the last block.
pub(crate) async fn write_padded(
    file: &impl File,
    path: &Path,
    position: u64,
    bytes: &[u8],
) -> Result<()> {
    let mut buffer = file.buffer(whole_blocks(bytes.len()));
    let (content, padding) = buffer.as_mut().split_at_mut(bytes.len());
    content.copy_from_slice(bytes);
    padding.fill(0);
    file.write(position, buffer).await.doing("write", path)
}

/// Writes under a temporary name, so that the file is replaced whole or not at all.
pub(crate) struct Writer<D: Disk> {
    disk: D,
    file: D::File,
    path: PathBuf,
    temporary: PathBuf,
    position: u64,
    unwritten: Vec<u8>,
    crc: u32,
}

impl<D: Disk> Writer<D> {
    pub async fn create(disk: &D, path: &Path, magic: &Magic) -> Result<Self> {
        let temporary = path.with_added_extension("tmp");
        let file = disk.open(&temporary, Open::Create).await;
        let mut unwritten = Vec::new();
        put_preamble(&mut unwritten, magic);
        Ok(Self {
            disk: disk.clone(),
            file: file.doing("create", &temporary)?,
            path: path.to_owned(),
            temporary,
            position: 0,
            unwritten,
            crc: 0,
        })
    }

    pub async fn push(&mut self, record: &impl Message) -> Result<()> {
        let bytes = record.encode_to_vec();
        let length = u32::try_from(bytes.len()).expect("a record is under 4 GiB");
        self.put(length, &bytes);
        let mut written = 0;
        while let Some(piece) = self.unwritten.get(written..written + PIECE_BYTES) {
            write_padded(&self.file, &self.temporary, self.position, piece).await?;
            self.position += PIECE_BYTES as u64;
            written += PIECE_BYTES;
        }
        self.unwritten.drain(..written);
        Ok(())
    }

    fn put(&mut self, length: u32, bytes: &[u8]) {
        self.crc = chain(self.crc, length, bytes);
        self.unwritten.put_u32_le(length);
        self.unwritten.put_u32_le(self.crc);
        self.unwritten.put_slice(bytes);
    }

    pub async fn finish(mut self) -> Result<()> {
        self.put(END, &[]);
        write_padded(&self.file, &self.temporary, self.position, &self.unwritten).await?;
        let renamed = self.disk.rename(&self.temporary, &self.path).await;
        renamed.doing("replace", &self.path)?;
        let dir = self.path.parent().expect("a file is in a directory");
        self.disk.sync_dir(dir).await.doing("sync", dir)
    }
}

fn chain(crc: u32, length: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c_append(crc, &length.to_le_bytes()), bytes)
}

pub(crate) struct Reader<D: Disk> {
    file: D::File,
    path: PathBuf,
    file_bytes: u64,
    position: u64,
    unread: Bytes,
    crc: u32,
}

impl<D: Disk> Reader<D> {
    pub async fn open(disk: &D, path: &Path, magic: &Magic) -> Result<Self> {
        let file = disk.open(path, Open::Existing).await.doing("open", path)?;
        let mut reader = Self {
            file_bytes: file.size().await.doing("measure", path)?,
            file,
            path: path.to_owned(),
            position: 0,
            unread: Bytes::new(),
            crc: 0,
        };
        check_preamble(&reader.take(PREAMBLE_BYTES).await?, magic, path)?;
        Ok(reader)
    }

    async fn take(&mut self, bytes: usize) -> Result<Bytes> {
        let missing = bytes.saturating_sub(self.unread.len());
        let left = self.file_bytes.saturating_sub(self.position) as usize;
        if (1..=left).contains(&missing) {
            let wanted = whole_blocks(missing.max(READ_BYTES).min(left)).max(BLOCK_BYTES);
            let more = self.file.read(self.position, wanted).await;
            let more = more.doing("read", &self.path)?;
            self.position += more.len() as u64;
            self.unread = [&self.unread[..], &more].concat().into();
        }
        if self.unread.len() < bytes {
            return Err(self.damaged("it is cut short"));
        }
        Ok(self.unread.split_to(bytes))
    }

    /// The next record, or `None` at the end mark.
    pub async fn next<M: Message + Default>(&mut self) -> Result<Option<M>> {
        let mut head = self.take(8).await?;
        let (length, crc) = (head.get_u32_le(), head.get_u32_le());
        let body_bytes = if length == END { 0 } else { length as usize };
        let body = self.take(body_bytes).await?;
        self.crc = chain(self.crc, length, &body);
        if self.crc != crc {
            return Err(self.damaged("a record fails its checksum"));
        }
        let record = (length != END).then(|| M::decode(body)).transpose();
        record.map_err(|error| self.damaged(error.to_string()))
    }

    pub async fn expect<M: Message + Default>(&mut self) -> Result<M> {
        let record = self.next().await?;
        record.ok_or_else(|| self.damaged("a record is missing"))
    }

    pub fn damaged(&self, detail: impl Into<String>) -> StorageError {
        StorageError::damaged(&self.path, detail)
    }
}

pub(crate) async fn write_one<D: Disk>(
    disk: &D,
    path: &Path,
    magic: &Magic,
    record: &impl Message,
) -> Result<()> {
    let mut writer = Writer::create(disk, path, magic).await?;
    writer.push(record).await?;
    writer.finish().await
}

pub(crate) async fn read_one<D: Disk, M: Message + Default>(
    disk: &D,
    path: &Path,
    magic: &Magic,
) -> Result<M> {
    Reader::open(disk, path, magic).await?.expect().await
}

//! Writing one compacted segment. Nothing refers to it until it is whole and durable.

use millrace_proto::{Entry, Gap, Payload};

use super::{Job, Pace, Stop};
use crate::disk::{Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result};
use crate::frame::Stored;
use crate::index;
use crate::segment::{self, Segment};
use crate::store::chunks::SegmentRef;

pub(super) struct Output<F> {
    pub at: SegmentRef,
    pub segment: Segment,
    file: Option<F>,
    /// The next write, and where it goes.
    run: Vec<u8>,
    position: u64,
    point_due: u64,
    interval_bytes: usize,
    /// It may yet grow.
    gap: Option<Stored>,
}

impl<F: File> Output<F> {
    /// For the entries from the start of `first` on.
    pub fn new(at: SegmentRef, first: &Segment, interval_bytes: usize) -> Self {
        Self {
            at,
            segment: Segment::empty(at.number, first.first_index, first.base_offset),
            file: None,
            run: segment::header(at.id, at.number).to_vec(),
            position: 0,
            point_due: 0,
            interval_bytes,
            gap: None,
        }
    }

    /// Keeps an entry of the segment `from`.
    pub fn keep(&mut self, stored: &Stored, from: &Segment) {
        self.end_gap();
        self.push(stored);
        self.segment.add_time(stored, from.written);
    }

    /// Leaves out a batch, or an earlier gap.
    pub fn skip(&mut self, stored: &Stored) {
        let (index, term) = (stored.entry.index, stored.entry.term);
        if self.gap.as_ref().is_some_and(|gap| gap.entry.term != term) {
            self.end_gap();
        }
        let first = self.gap.as_ref().unwrap_or(stored);
        let payload = Payload::Gap(Gap {
            entries: index.0 - first.entry.first_index().0 + 1,
            end: stored.next_offset(),
        });
        self.gap = Some(Stored {
            offset: first.offset,
            entry: Entry {
                index,
                term,
                payload,
            },
        });
    }

    fn end_gap(&mut self) {
        if let Some(gap) = self.gap.take() {
            self.push(&gap);
        }
    }

    fn push(&mut self, stored: &Stored) {
        let byte = self.position + self.run.len() as u64;
        (self.segment).add_frame(stored, byte, &mut self.point_due, self.interval_bytes);
        stored.encode(&mut self.run);
    }
}

impl<D: Disk, P: Pace> Job<'_, D, P> {
    /// Writes what has gathered, if that is worth a write.
    pub(super) async fn spill(&self, output: &mut Output<D::File>) -> Result<(), Stop> {
        match output.run.len() >= self.store.0.limits.compaction_write_bytes {
            true => self.write_run(output).await,
            false => Ok(()),
        }
    }

    /// Makes the segment durable, with its index and their directory entries.
    pub(super) async fn finish(&self, output: &mut Output<D::File>) -> Result<(), Stop> {
        output.end_gap();
        output.segment.sealed = true;
        if !output.run.is_empty() {
            self.write_run(output).await?;
        }
        let (disk, layout) = (&self.store.0.disk, &self.store.0.layout);
        let write = index::write(disk, layout, self.id, &output.segment);
        self.in_directory(write).await
    }

    async fn write_run(&self, output: &mut Output<D::File>) -> Result<(), Stop> {
        let (path, bytes) = (
            self.store.segment_path(output.at),
            whole_blocks(output.run.len()),
        );
        output.run.resize(bytes, 0);
        let dir = self.store.0.layout.partitions_dir();
        let free_bytes = self.store.0.disk.free_bytes(&dir).await;
        if free_bytes.doing("measure", &dir)? < self.pass.spare_bytes + bytes as u64 {
            return Err(Stop::NoRoom);
        }
        if output.file.is_none() {
            let create = async {
                (self.store.0.disk.open(&path, Open::Create).await).doing("create", &path)
            };
            output.file = Some(self.in_directory(create).await?);
        }
        let file = output.file.as_ref().expect("it was just made");
        let mut buffer = file.buffer(bytes);
        buffer.as_mut().copy_from_slice(&output.run);
        file.write(output.position, buffer)
            .await
            .doing("write", &path)?;
        output.position += bytes as u64;
        output.run.clear();
        self.rest(bytes).await
    }

    /// Holds back the removal of the log's directory, as the partition's next log uses the same names.
    async fn in_directory<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T, Stop> {
        self.with_slot(|_| ())?;
        self.store.0.state.borrow_mut().rewriting = Some(self.id);
        let changed = change.await;
        self.store.0.state.borrow_mut().rewriting = None;
        self.store.0.unblocked.raise();
        Ok(changed?)
    }
}

//! Memory that `O_DIRECT` can use.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::slice;

use millrace_storage::disk::BLOCK_BYTES;

/// It starts on a block boundary, and is not cleared first.
pub struct AlignedBuffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it is the only owner of its memory, which any thread may free.
unsafe impl Send for AlignedBuffer {}

impl AlignedBuffer {
    pub(super) fn new(bytes: usize) -> Self {
        assert!(bytes > 0, "a buffer is not empty");
        let layout = Layout::from_size_align(bytes, BLOCK_BYTES).expect("it fits in memory");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) });
        Self {
            start: start.unwrap_or_else(|| alloc::handle_alloc_error(layout)),
            layout,
        }
    }
}

impl AsRef<[u8]> for AlignedBuffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the allocation has that size, and its users read only what has been filled.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.layout.size()) }
    }
}

impl AsMut<[u8]> for AlignedBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `as_ref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }
}

impl Drop for AlignedBuffer {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

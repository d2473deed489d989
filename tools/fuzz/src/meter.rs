//! Counts what a thread asks of the allocator, whether or not it touches the memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes held, and the most that were.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Meter;

#[global_allocator]
static METER: Meter = Meter;

fn count(bytes: isize) {
    let (held, most) = HELD.get();
    let held = held.wrapping_add(bytes);
    HELD.set((held, most.max(held)));
}

// SAFETY: each call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Meter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

/// Panics if `work` at any moment holds more than this beyond what was held before.
#[track_caller]
pub fn within<T>(limit_bytes: usize, work: impl FnOnce() -> T) -> T {
    let (before, earlier_most) = HELD.get();
    HELD.set((before, before));
    let outcome = work();
    let (held, most) = HELD.get();
    HELD.set((held, most.max(earlier_most)));
    let bytes = (most - before) as usize;
    assert!(
        bytes <= limit_bytes,
        "it took {bytes} bytes, and may take {limit_bytes}"
    );
    outcome
}

#[test]
#[should_panic = "it took 1001 bytes"]
fn memory_counts_though_it_is_untouched_and_freed() {
    within(1000, || {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(1001)))
    });
}

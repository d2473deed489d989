//! The process's allocator.

use std::ffi::{c_int, c_long};

// Shards free what other shards allocated, which glibc's allocator does under a lock.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`, for which the crate has no name.
const PURGE_DELAY_MS: c_int = 15;
const NEVER: c_long = -1;

unsafe extern "C" {
    fn mi_option_set_default(option: c_int, value: c_long);
}

/// Keeps freed memory for reuse, unless `MIMALLOC_PURGE_DELAY` says otherwise. Taking it from the
/// kernel again costs page faults, and in a virtual machine one can stop a shard for milliseconds.
pub fn keep_freed_memory() {
    // SAFETY: it stores one integer, and is called before there are other threads.
    unsafe { mi_option_set_default(PURGE_DELAY_MS, NEVER) }
}

/// glibc reserves 64 MiB of address space for each thread that calls its allocator, as every thread
/// does when it starts. Under `ulimit -v` that leaves requests none, so there they share two such.
pub fn spare_address_space() {
    #[cfg(target_env = "gnu")]
    if rustix::process::getrlimit(rustix::process::Resource::As)
        .current
        .is_some()
    {
        // SAFETY: it stores one integer, and is called before there are other threads.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        safe fn mi_option_get(option: c_int) -> c_long;
        safe fn mi_good_size(bytes: usize) -> usize;
    }

    #[test]
    fn it_is_built_without_large_pages() {
        // With them, this is rounded up to a size class of 448 KiB.
        const BYTES: usize = 384 << 10;
        let page_bytes = rustix::param::page_size();
        assert_eq!(mi_good_size(BYTES + 1), BYTES + page_bytes);
    }

    #[test]
    fn the_option_is_the_one_that_defaults_to_a_second() {
        assert_eq!(mi_option_get(PURGE_DELAY_MS), 1000);
        keep_freed_memory();
        assert_eq!(mi_option_get(PURGE_DELAY_MS), NEVER);
    }
}

//! Storage through its public interface, on the real disk and the fake one.

mod compaction;
mod crashes;
mod damage;
mod fake_disk;
mod harness;
mod keyed;
mod offline;
mod retention;
mod space;
mod trimming;

//! Storage through its public interface, on the real disk and the fake one.

mod crashes;
mod damage;
mod disk_contract;
mod fake_disk;
mod harness;
mod space;
mod trimming;

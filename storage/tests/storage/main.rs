//! Storage through its public interface, on the real disk and the fake one.

mod disk_contract;
mod fake_disk;

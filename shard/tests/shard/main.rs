//! A shard's runtime through its public interface.

mod budget;
mod disk_contract;
mod fake_env;
mod mesh;
mod real_env;
mod sync;

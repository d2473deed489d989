//! A shard's runtime through its public interface.

mod real_env;

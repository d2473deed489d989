//! The real object store of tiered storage.

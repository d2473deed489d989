//! The API against a log in memory.

//! The whole broker on one thread, under a seeded scheduler.

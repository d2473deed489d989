//! Settings through the admin APIs, on one node.

mod alter;
mod describe;
mod effects;

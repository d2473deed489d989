//! Where clients connect, and TLS.

use super::{NodeOption, Setting};

#[rustfmt::skip]
pub(super) const OPTIONS: &[NodeOption] = &[
];

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
];

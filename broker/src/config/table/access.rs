//! What clients may do.

use super::Setting;

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
];

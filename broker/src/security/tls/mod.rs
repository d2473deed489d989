//! TLS, for clients, peers and the HTTP port. docs/tls.md describes it.
//!
//! - `keys` makes rustls's settings of a port's files, which `process::tls` reads and reads again.
//! - `handshake` gives a [`Socket`], which is a `Stream` with TLS or without, and a principal.
//! - `stream` moves the bytes, and `session` is the only part that drives rustls.
//! - `subject` and `rules` turn a certificate into a user's name.

mod fault;
mod handshake;
mod keys;
mod rules;
mod session;
mod socket;
mod stream;
mod subject;
mod suite;
#[cfg(test)]
mod tests;

pub(crate) use fault::Fault;
pub(crate) use handshake::{Handshakes, connect, name_for, principal};
pub(crate) use keys::{Keyring, Keys, Part, Pems};
pub(crate) use rules::MappingRules;
pub(crate) use socket::Socket;
pub(crate) use suite::Suite;

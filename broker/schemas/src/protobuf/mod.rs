//! Protobuf. `protox` parses a file, `prost-reflect` resolves its names, and it is printed again from
//! its descriptor, so that a `.proto` text and a client's descriptor of it are the same schema.

mod builtin;
mod compare;
mod decode;
mod encoding;
mod guard;
mod load;
mod names;
mod options;
mod print;

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{FileDescriptor, MessageDescriptor};

#[derive(Debug)]
pub(crate) struct Protobuf {
    pub canonical: String,
    pub normalized: String,
    /// A `FileDescriptorProto`, options and all.
    descriptor: Vec<u8>,
    /// The file among those that it imports. None of them has its options.
    file: FileDescriptor,
    maps: Maps,
    extensions: encoding::Extensions,
}

impl Protobuf {
    pub fn serialized(&self) -> String {
        BASE64_STANDARD.encode(&self.descriptor)
    }
}

/// The full names of the messages that are maps' entries. Each has the fields 1 and 2.
#[derive(Clone, Debug, Default)]
struct Maps(BTreeSet<String>);

impl Maps {
    fn has(&self, message: &MessageDescriptor) -> bool {
        self.0.contains(message.full_name())
    }
}

/// The full name of `name` in `scope`, which may be empty.
fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() {
        name.to_owned()
    } else {
        format!("{scope}.{name}")
    }
}

/// `scope` and each one around it, out to the empty one.
fn outwards(scope: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(scope), |scope| {
        (!scope.is_empty()).then(|| scope.rsplit_once('.').map_or("", |(outer, _)| outer))
    })
}

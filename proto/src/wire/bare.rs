//! The frames that follow SaslHandshake v0, which have a length and no header.

use super::{Response, WireError};

impl Response {
    pub fn bare(message: &[u8]) -> Result<Self, WireError> {
        let mut response = Self::start(0, false, message.len())?;
        response.own.truncate(size_of::<i32>());
        response.own.extend_from_slice(message);
        response.finish()
    }
}

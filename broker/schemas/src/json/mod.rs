use crate::{Error, Incompatibility, Reference};

#[derive(Debug)]
pub(crate) struct Json {
    pub canonical: String,
    pub normalized: String,
}

impl Json {
    pub fn parse(_: &str, _: &[Reference]) -> Result<Self, Error> {
        Err(Error::invalid("this format is not read yet"))
    }

    pub fn can_read(&self, _: &Self) -> Vec<Incompatibility> {
        Vec::new()
    }
}
pub(crate) fn decode(_: &[u8]) -> Result<String, Error> {
    Err(Error::invalid("this format is not read yet"))
}

use crate::{Error, Incompatibility, Reference};

#[derive(Debug)]
pub(crate) struct Avro {
    pub canonical: String,
    pub normalized: String,
}

impl Avro {
    pub fn parse(_: &str, _: &[Reference]) -> Result<Self, Error> {
        Err(Error::invalid("this format is not read yet"))
    }

    pub fn can_read(&self, _: &Self) -> Vec<Incompatibility> {
        Vec::new()
    }
    pub fn decode(&self, _: &[u8]) -> Result<String, Error> {
        Err(Error::invalid("this format is not read yet"))
    }
}

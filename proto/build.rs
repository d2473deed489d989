//! Compiles the schemas of stored records, with no protoc.

use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let mut files = fs::read_dir("schema")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .include_file("stored.rs")
        .compile_fds(protox::compile(files, ["schema"])?)?;
    Ok(())
}

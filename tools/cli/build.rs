//! Builds mimalloc without its large pages. With them it keeps 4 MiB on each shard for every size
//! between 84 and 512 KiB that it has seen, and the limits on memory do not hold.
//!
//! libmimalloc-sys has no feature for that, and `cargo install --git` reads no CFLAGS from
//! `.cargo/config.toml`. So that crate's source is compiled again here. It is one object, which is
//! linked first and leaves the crate's own unused.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let include = std::env::var_os("DEP_MIMALLOC_INCLUDE_DIR");
    let include = PathBuf::from(include.expect("libmimalloc-sys names its headers"));
    let sources = include.with_file_name("src");
    cc::Build::new()
        .file(sources.join("static.c"))
        .includes([&include, &sources])
        .define("MI_ENABLE_LARGE_PAGES", "0")
        // The rest is as libmimalloc-sys has it for a release.
        .define("MI_DEBUG", "0")
        .define("MI_BUILD_RELEASE", None)
        .define("NDEBUG", None)
        .flag("-ftls-model=initial-exec")
        .flag("-Wno-error=date-time")
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .compile("mimalloc_small_pages");
}

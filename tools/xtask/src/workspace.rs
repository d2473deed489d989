//! Where things are, and how third-party tools get there. Everything that xtask installs or
//! writes is under `target/xtask`, so `cargo clean` removes it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::process;

/// A cold download and build of one tool, on a slow network.
pub const INSTALL_TIMEOUT: Duration = Duration::from_secs(15 * 60);

const COPY_DEPENDENCIES: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

/// The top of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("xtask is at tools/xtask")
}

/// Cargo's target directory.
pub fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// `target/xtask/<name>`, created if need be.
pub fn scratch_dir(name: &str) -> Result<PathBuf> {
    let dir = target_dir().join("xtask").join(name);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {dir:?}"))?;
    Ok(dir)
}

/// Has `install` fill an empty `target/xtask/<name>`, unless it has already done so from the
/// same `manifest`. Runs that overlap take turns.
pub fn install_once(
    name: &str,
    manifest: &Path,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = scratch_dir(name)?;
    let lock = File::create(dir.with_extension("lock"))?;
    lock.lock()?;
    let wanted = fs::read(manifest).with_context(|| format!("cannot read {manifest:?}"))?;
    let stamp = dir.join(".installed");
    if fs::read(&stamp).ok().as_ref() != Some(&wanted) {
        eprintln!("installing {name} in {}", dir.display());
        fs::remove_dir_all(&dir)?;
        fs::create_dir(&dir)?;
        install(&dir).with_context(|| format!("cannot install {name}"))?;
        fs::write(&stamp, wanted)?;
    }
    Ok(dir)
}

/// Installs the jars that `pom` depends on, and gives them as a Java class path.
pub fn install_jars(name: &str, pom: &Path) -> Result<String> {
    let dir = install_once(name, pom, |dir| {
        let mut maven = Command::new("mvn");
        maven
            .args(["--batch-mode", "--quiet", COPY_DEPENDENCIES, "--file"])
            .arg(pom)
            .arg(format!("-DoutputDirectory={}", dir.display()));
        process::run(&mut maven, INSTALL_TIMEOUT)
    })?;
    Ok(format!("{}/*", dir.display()))
}

//! `cargo xtask dist`: a Debian package and a tarball, with their checksums.
//!
//! Times and the maintainer come from the last commit, so one commit and one binary always give
//! the same bytes.

mod debian;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::millrace::Millrace;
use crate::{process, workspace};
use tree::Tree;

/// For each of tar, dpkg-deb and the like, on a debug build.
const TOOL_TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// Package this binary, and build none. It must run on this machine
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
    /// Where the files go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Leave out the Debian package, which takes dpkg-dev
    #[arg(long)]
    pub no_deb: bool,
}

/// What both archives are made from.
struct Release {
    /// Stripped.
    binary: PathBuf,
    version: String,
    /// Seconds since 1970.
    time: String,
    /// A line for each crate that is linked in, with its licence.
    crates: String,
}

pub fn run(args: &Args) -> Result<()> {
    let millrace = match &args.binary {
        Some(binary) => Millrace::at(binary)?,
        None => Millrace::build(true)?,
    };
    let out = (args.out.clone()).unwrap_or_else(|| workspace::target_dir().join("dist"));
    let out = std::path::absolute(out)?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {out:?}"))?;
    let stage = tempfile::tempdir_in(workspace::scratch_dir("dist")?)?;
    let release = Release::of(millrace.binary(), stage.path())?;

    let mut names = vec![tarball(&release, stage.path(), &out)?];
    if !args.no_deb {
        names.push(debian::build(&release, stage.path(), &out)?);
    }
    let sums = text(Command::new("sha256sum").current_dir(&out).args(&names))?;
    fs::write(out.join("SHA256SUMS"), sums)?;
    for name in names.iter().map(String::as_str).chain(["SHA256SUMS"]) {
        println!("{}", out.join(name).display());
    }
    Ok(())
}

impl Release {
    fn of(built: &Path, stage: &Path) -> Result<Self> {
        let said = text(Command::new(built).arg("--version"))?;
        let version = said.trim().strip_prefix("millrace ").with_context(|| {
            format!("{built:?} is not Millrace, by its --version; give --binary a `millrace`")
        })?;
        let binary = stage.join("millrace");
        let mut strip = Command::new("strip");
        strip.args(["--remove-section=.comment", "-o"]);
        text(strip.arg(&binary).arg(built))?;
        Ok(Self {
            binary,
            version: version.to_owned(),
            time: last_commit("%ct")?,
            crates: linked_crates()?,
        })
    }

    fn completions(&self, shell: &str) -> Result<String> {
        text(Command::new(&self.binary).args(["completions", shell]))
    }

    /// The manual, and the files that it links to.
    fn add_documents(&self, tree: &Tree, dir: &str) -> Result<()> {
        for source in ["README.md", "docs", "benches/results", "deploy"] {
            tree.copy(source, &format!("{dir}/{source}"))?;
        }
        tree.write(&format!("{dir}/CRATES"), &self.crates)
    }
}

fn tarball(release: &Release, stage: &Path, out: &Path) -> Result<String> {
    let (version, architecture) = (&release.version, std::env::consts::ARCH);
    let top = format!("millrace-{version}-linux-{architecture}");
    let tree = Tree::new(stage.join(&top))?;
    tree.add_program(&release.binary, "bin/millrace")?;
    tree.copy("LICENSE", "LICENSE")?;
    release.add_documents(&tree, ".")?;
    let unit = "deploy/systemd/millrace.service";
    let local = source(unit)?.replace("=/usr/bin/millrace ", "=/usr/local/bin/millrace ");
    tree.write(unit, local)?;
    for shell in ["bash", "zsh", "fish"] {
        let path = format!("completions/millrace.{shell}");
        tree.write(&path, release.completions(shell)?)?;
    }

    let name = format!("{top}.tar.gz");
    let mut tar = Command::new("tar");
    tar.current_dir(stage);
    tar.args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg(format!("--mtime=@{}", release.time));
    text(tar.arg("-czf").arg(out.join(&name)).arg(top))?;
    Ok(name)
}

fn linked_crates() -> Result<String> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace::root());
    cargo.args(["tree", "--locked", "--package=millrace", "--prefix=none"]);
    cargo.args(["--edges=normal,no-proc-macro", "--format={p}: {l}"]);
    let listing = text(&mut cargo)?;
    let lines = listing.lines().map(|line| line.trim_end_matches(" (*)"));
    let others = lines.filter(|line| !line.starts_with("millrace"));
    let others = Vec::from_iter(std::collections::BTreeSet::from_iter(others)).join("\n");
    Ok(format!(
        "The binary includes these crates, under these licences.\n\n{others}\n"
    ))
}

/// A field of the last commit, as `git log --format` names it.
fn last_commit(format: &str) -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(workspace::root());
    git.args(["log", "-1", &format!("--format={format}")]);
    let field = text(&mut git).context("cannot read the last commit; build from a clone")?;
    Ok(field.trim().to_owned())
}

/// A file of the repository.
fn source(path: &str) -> Result<String> {
    fs::read_to_string(workspace::root().join(path)).with_context(|| format!("cannot read {path}"))
}

/// Runs a command, and gives what it prints.
fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(process::output(command, TOOL_TIMEOUT)?)?)
}

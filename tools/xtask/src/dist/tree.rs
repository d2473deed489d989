//! A directory that becomes an archive. Its modes do not depend on the umask or on the clone's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::text;
use crate::workspace;

const PLAIN: u32 = 0o644;
const RUNNABLE: u32 = 0o755;

pub struct Tree {
    root: PathBuf,
}

impl Tree {
    pub fn new(root: PathBuf) -> Result<Self> {
        fs::create_dir_all(&root)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.put(path, content.as_ref(), PLAIN)
    }

    pub fn write_compressed(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.write(path, content)?;
        text(Command::new("gzip").arg("-9n").arg(self.root.join(path))).map(drop)
    }

    pub fn add_program(&self, program: &Path, path: &str) -> Result<()> {
        let content = fs::read(program).with_context(|| format!("cannot read {program:?}"))?;
        self.put(path, &content, RUNNABLE)
    }

    /// Copies a file or a directory of the repository. A key or a backup that lies there, and
    /// that git does not track, stays out.
    pub fn copy(&self, source: &str, path: &str) -> Result<()> {
        let mut git = Command::new("git");
        git.current_dir(workspace::root());
        git.args(["ls-files", "-z", "--error-unmatch", source]);
        for file in text(&mut git)?.split_terminator('\0') {
            let content = fs::read(workspace::root().join(file));
            let content = content.with_context(|| format!("cannot read {file}"))?;
            self.write(&format!("{path}{}", &file[source.len()..]), content)?;
        }
        Ok(())
    }

    /// The paths of its files, in order, each with its length.
    pub fn files(&self) -> Result<Vec<(String, u64)>> {
        let mut find = Command::new("find");
        find.current_dir(&self.root);
        find.args([".", "-type", "f", "-printf", r"%s %P\0"]);
        let mut files = Vec::new();
        for line in text(&mut find)?.split_terminator('\0') {
            let (bytes, path) = line.split_once(' ').context("find gave no length")?;
            files.push((path.to_owned(), bytes.parse()?));
        }
        files.sort();
        Ok(files)
    }

    fn put(&self, path: &str, content: &[u8], mode: u32) -> Result<()> {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().expect("it is inside the root"))?;
        fs::write(&file, content).with_context(|| format!("cannot write {file:?}"))?;
        fs::set_permissions(&file, Permissions::from_mode(mode))?;
        let dirs = file.ancestors().skip(1);
        for dir in dirs.take_while(|dir| dir.starts_with(&self.root)) {
            fs::set_permissions(dir, Permissions::from_mode(RUNNABLE))?;
        }
        Ok(())
    }
}

//! `cargo xtask lint`: the usual linter of each language but Rust, with every warning an error.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::compat::suites;
use crate::workspace::{self, INSTALL_TIMEOUT};
use crate::{fuzz, process};

fn command(dir: &Path, program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).args(arguments.split(' '));
    command
}

pub fn run() -> Result<()> {
    let (python, venv) = (suites::sources("python"), suites::install_python()?);
    let (go, node) = (suites::sources("go"), suites::install_node()?);
    let debian = workspace::root().join("deploy/debian");
    let linters = [
        command(workspace::root(), "shellcheck", ".ci/run"),
        // It is Rust, but outside the workspace.
        command(&fuzz::project(), "cargo", "fmt --check"),
        command(&debian, "shellcheck", "postinst prerm postrm"),
        command(&python, venv.join("ruff"), "check --no-cache"),
        command(&python, venv.join("ruff"), "format --no-cache --diff"),
        command(&python, venv.join("mypy"), "--cache-dir=/dev/null ."),
        command(&go, "go", "vet ./..."),
        command(&node, "npm", "exec --no -- eslint --max-warnings=0 ."),
        // ESLint looks only below its working directory.
        command(
            workspace::root(),
            node.join("node_modules/.bin/eslint"),
            "--max-warnings=0 --config tests/node/eslint.config.js broker/console",
        ),
        command(&node, "npm", "exec --no -- tsc --project console"),
    ];
    for mut linter in linters {
        process::run(&mut linter, INSTALL_TIMEOUT)?;
    }

    let diff = process::output(&mut command(&go, "gofmt", "-d ."), INSTALL_TIMEOUT)?;
    ensure!(diff.is_empty(), "run gofmt -w in tests/go");
    suites::compile_java()?;
    println!("The linters found nothing.");
    Ok(())
}

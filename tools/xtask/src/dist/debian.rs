//! The Debian package, from the files in `deploy/debian`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::Tree;
use super::{Release, last_commit, source, text};
use crate::workspace;

const BINARY: &str = "usr/bin/millrace";
const CONFIG: &str = "etc/millrace/millrace.toml";
const DOCUMENTS: &str = "usr/share/doc/millrace";
const COPIES: [(&str, &str); 3] = [
    ("deploy/systemd/millrace.toml", CONFIG),
    (
        "deploy/systemd/millrace.service",
        "usr/lib/systemd/system/millrace.service",
    ),
    (
        "deploy/debian/copyright",
        "usr/share/doc/millrace/copyright",
    ),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/millrace"),
    ("zsh", "usr/share/zsh/vendor-completions/_millrace"),
    ("fish", "usr/share/fish/vendor_completions.d/millrace.fish"),
];

/// Gives the name of the file that it has left in `out`.
pub fn build(release: &Release, stage: &Path, out: &Path) -> Result<String> {
    let architecture = text(Command::new("dpkg").arg("--print-architecture"))
        .context("a Debian package takes dpkg-dev; --no-deb builds only the tarball")?;
    let architecture = architecture.trim();
    // As in Cargo, 1.0.0-rc.1 must come before 1.0.0.
    let version = release.version.replace('-', "~");
    let maintainer = last_commit("%an <%ae>")?;
    let tree = Tree::new(stage.join("package"))?;
    add_contents(release, &tree)?;
    let changelog = format!(
        "millrace ({version}) unstable; urgency=medium\n\n  * Built from commit {}.\n\n -- {maintainer}  {}\n",
        last_commit("%H")?,
        last_commit("%cD")?
    );
    tree.write_compressed(&format!("{DOCUMENTS}/changelog"), changelog)?;

    let files = tree.files()?;
    let kib: u64 = files.iter().map(|(_, bytes)| bytes.div_ceil(1024)).sum();
    let mut md5sum = Command::new("md5sum");
    md5sum.current_dir(tree.root());
    md5sum.args(files.iter().map(|(path, _)| path).filter(|p| *p != CONFIG));
    tree.write("DEBIAN/md5sums", text(&mut md5sum)?)?;
    tree.write("DEBIAN/conffiles", format!("/{CONFIG}\n"))?;
    let control = source("deploy/debian/control")?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@MAINTAINER@", &maintainer)
        .replace("@KIB@", &kib.to_string())
        .replace("@LIBRARIES@", &libraries(&tree.root().join(BINARY), stage)?);
    tree.write("DEBIAN/control", control)?;
    for script in ["postinst", "prerm", "postrm"] {
        let file = workspace::root().join("deploy/debian").join(script);
        tree.add_program(&file, &format!("DEBIAN/{script}"))?;
    }

    let name = format!("millrace_{version}_{architecture}.deb");
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.env("SOURCE_DATE_EPOCH", &release.time);
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]);
    text(dpkg.arg(tree.root()).arg(out.join(&name)))?;
    Ok(name)
}

fn add_contents(release: &Release, tree: &Tree) -> Result<()> {
    tree.add_program(&release.binary, BINARY)?;
    for (from, to) in COPIES {
        tree.copy(from, to)?;
    }
    for (shell, path) in COMPLETIONS {
        tree.write(path, release.completions(shell)?)?;
    }
    let manual = source("deploy/debian/millrace.1")?;
    tree.write_compressed("usr/share/man/man1/millrace.1", manual)?;
    release.add_documents(tree, DOCUMENTS)
}

/// The packages of the shared libraries that the binary needs, with their least versions.
fn libraries(binary: &Path, stage: &Path) -> Result<String> {
    // It runs only in a source package.
    let place = Tree::new(stage.join("source"))?;
    place.write("debian/control", "Source: millrace\n")?;
    let mut find = Command::new("dpkg-shlibdeps");
    find.current_dir(place.root());
    let found = text(find.args(["--warnings=0", "-O"]).arg(binary))?;
    let list = found.trim().strip_prefix("shlibs:Depends=");
    let list = list.context("the binary needs no shared library, so it is not a usual build")?;
    Ok(list.to_owned())
}

//! `millrace inspect salvage`: tells the plan, asks, and carries it out a shard at a time.
//!
//! A shard's new checkpoint is the one step that counts. Before it, the old files are as they were,
//! and have second names under `salvaged/`. So a salvage that is interrupted can be run again.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use millrace_broker::metadata::Catalog;
use millrace_proto::{Entry, PartitionId, Payload, Timestamp};
use millrace_storage::disk::{Disk, File, Open};
use millrace_storage::offline::{Draft, Mending};
use millrace_storage::{Base, Log, Stored};

use super::disk::PlainDisk;
use super::exam::Exam;
use super::node::Node;
use super::plan::{Plan, ShardPlan};
use super::{Out, rescue, say};
use crate::confirm::Confirm;
use crate::progress::Progress;
use crate::remote::Format;

const DISK: PlainDisk = PlainDisk { may_write: true };

#[derive(clap::Args)]
pub struct Args {
    /// Only say what would be kept and lost
    #[arg(long)]
    pub dry_run: bool,
    /// The node's remote store, for what is damaged here and had been uploaded
    #[arg(long, value_name = "URL")]
    remote_store: Option<String>,
    #[command(flatten)]
    confirm: Confirm,
}

/// Returns whether no damage is left.
pub async fn run(node: &Node, args: &Args, out: Out) -> Result<bool> {
    let store = args.remote_store.as_deref().map(rescue::connect);
    let mut plan = Plan::make(node, store.transpose()?.as_ref()).await?;
    let (is_text, has_work) = (out.0 == Format::Text, !plan.shards.is_empty());
    if is_text {
        say(&plan.report.to_string())?;
    }
    let last_word = if !has_work {
        "There is nothing to salvage.".to_owned()
    } else if args.dry_run {
        "Nothing was changed. Without --dry-run, this is done.".to_owned()
    } else {
        let unshown = (!is_text).then(|| plan.report.to_string());
        let action = "salvage, and accept the losses that --dry-run lists";
        args.confirm
            .ask_showing(&unshown.unwrap_or_default(), action)?;
        let aside = carry_out(node, &plan).await.context(
            "the salvage was not finished, which has lost nothing; mend the cause and run it again",
        )?;
        (plan.report.salvaged, plan.report.kept_in) = (true, Some(aside.display().to_string()));
        format!(
            "Salvaged. The damaged files and this report are in {aside:?}, which the node never reads."
        )
    };
    match is_text {
        true if has_work || plan.report.refused.is_empty() => say(&format!("{last_word}\n"))?,
        true => {}
        false => out.document(&plan.report)?,
    }
    Ok(plan.report.refused.is_empty() && (plan.report.salvaged || !has_work))
}

/// Returns where the old files are kept.
async fn carry_out(node: &Node, plan: &Plan) -> Result<PathBuf> {
    let (home, time) = (&node.directory.home.path, SystemTime::now());
    let now = Timestamp(time.duration_since(UNIX_EPOCH)?.as_millis() as i64);
    let name = humantime::format_rfc3339_millis(time)
        .to_string()
        .replace(':', "");
    let aside = home.join("salvaged").join(name);
    make_dirs(home, &aside).await?;
    let report = DISK.open(&aside.join("report.txt"), Open::Create).await?;
    report
        .write(0, plan.report.to_string().into_bytes())
        .await?;

    let mut progress = Progress::new();
    for ShardPlan { shard, exams } in &plan.shards {
        let mut old_files = vec![node.directory.checkpoint_path(shard.id)];
        let journal = shard
            .journal
            .files
            .iter()
            .filter(|_| !shard.breaks.is_empty());
        old_files.extend(journal.map(|file| file.path.clone()));
        let mut mended = BTreeMap::new();
        for (id, exam) in exams {
            progress.show(&format!("writing {}-{}", node.topic_name(*id), id.index));
            let draft = &shard.drafts[id];
            let log = match plan
                .catalog
                .as_ref()
                .filter(|_| *id == PartitionId::METADATA)
            {
                Some(catalog) => restated(draft, exam, catalog, now),
                None => {
                    let mending = Mending {
                        parts: exam.damaged_parts.clone(),
                        entries: exam.findings.entries.clone(),
                    };
                    node.directory.mend(draft, &mending, now).await?
                }
            };
            old_files.extend(node.directory.replaced_files(draft, &log).await?);
            mended.insert(id, log);
        }
        for path in &old_files {
            let kept = aside.join(path.strip_prefix(home)?);
            keep(home, path, &kept)
                .await
                .with_context(|| format!("cannot keep {path:?} as {kept:?}"))?;
        }
        let logs = (shard.drafts.iter()).map(|(id, draft)| mended.get(id).unwrap_or(&draft.log));
        node.directory.seal(shard.id, logs).await?;
        // The node would write over a journal file, under both of its names.
        for path in &old_files[1..] {
            fs::remove_file(path).with_context(|| format!("cannot remove {path:?}"))?;
        }
    }
    Ok(aside)
}

/// A metadata record builds on those before it, so the log starts again with a snapshot.
fn restated(draft: &Draft, exam: &Exam, catalog: &Catalog, now: Timestamp) -> Log {
    let (end, term) = (exam.findings.end, exam.findings.term);
    let base = Base {
        applied: exam.findings.fresh_state.clone(),
        term,
        offset: end.offset,
    };
    let entry = Entry {
        index: end.index,
        term,
        payload: Payload::Data(catalog.snapshot(now)),
    };
    draft.begun_again(
        base,
        Stored {
            offset: end.offset,
            entry,
        },
    )
}

/// Gives the file a second name, which takes no space and reads nothing.
async fn keep(home: &Path, path: &Path, kept: &Path) -> io::Result<()> {
    let dir = kept.parent().expect("it is under the data directory");
    make_dirs(home, dir).await?;
    match fs::hard_link(path, kept) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            fs::copy(path, kept).and_then(|_| fs::File::open(kept)?.sync_all())?;
        }
        linked => linked?,
    }
    DISK.sync_dir(dir).await
}

async fn make_dirs(home: &Path, dir: &Path) -> io::Result<()> {
    let mut parent = home.to_owned();
    for name in dir.strip_prefix(home).unwrap_or(dir) {
        DISK.create_dir(&parent.join(name)).await?;
        DISK.sync_dir(&parent).await?;
        parent.push(name);
    }
    Ok(())
}

//! The real remote store: an S3 bucket or a directory, through `object_store`.
//!
//! That needs tokio, so requests go to a thread of their own, and a shard only awaits their answers.

// It never runs under the simulator.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod explain;
mod location;
mod open;

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::channel::oneshot;
use futures::future::{Either, select};
use futures::{FutureExt, StreamExt, TryStreamExt};
use millrace_storage::remote::{Asked, MAX_RECORD_BYTES, Objects, RemoteError, Summed};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use self::explain::explain;
pub use self::location::Location;

/// Its clones share a thread.
#[derive(Clone)]
pub struct RemoteStore {
    runtime: Handle,
    client: Arc<Client>,
}

struct Client {
    store: Box<dyn ObjectStore>,
    directory: Option<PathBuf>,
}

type Answer<T> = Result<T, RemoteError>;

impl RemoteStore {
    /// A request that is dropped is given up.
    fn ask<T, F>(&self, name: &str, request: impl FnOnce(Arc<Client>, Path) -> F) -> Asked<T>
    where
        T: Send + 'static,
        F: Future<Output = Answer<T>> + Send + 'static,
    {
        let (mut sender, answer) = oneshot::channel();
        let (client, request) = (
            self.client.clone(),
            request(self.client.clone(), name.into()),
        );
        self.runtime.spawn(async move {
            let request = pin!(async move {
                client.check_directory().await?;
                request.await
            });
            let answer = match select(request, sender.cancellation()).await {
                Either::Left((answer, _)) => answer,
                Either::Right(_) => return,
            };
            _ = sender.send(answer);
        });
        let answer = answer.map(|answer| answer.expect("the thread lasts as long as the process"));
        answer.boxed_local()
    }
}

impl Client {
    async fn on_disk(
        path: PathBuf,
        action: &str,
        act: fn(&std::path::Path) -> io::Result<()>,
    ) -> Answer<()> {
        let work = move || (act(&path), path);
        let (outcome, path) = (tokio::task::spawn_blocking(work).await).expect("a panic aborts");
        outcome.map_err(|cause| RemoteError::Failed(format!("cannot {action} {path:?}: {cause}")))
    }

    /// One that has gone would pass for empty, and be made again.
    async fn check_directory(&self) -> Answer<()> {
        match self.directory.clone() {
            Some(root) => {
                Self::on_disk(root, "use", |root| root.join(".").metadata().map(drop)).await
            }
            None => Ok(()),
        }
    }

    /// None if the range starts beyond the end.
    async fn open(&self, name: &Path, range: Option<Range<u64>>) -> Answer<Option<GetResult>> {
        let options = GetOptions::new().with_range(range.clone());
        match (self.store.get_opts(name, options).await, range) {
            (Ok(found), _) => Ok(Some(found)),
            // That is an error of no particular kind.
            (Err(error), Some(range)) if explain::may_be_about_range(&error) => {
                match self.store.head(name).await {
                    Ok(found) if found.size <= range.start => Ok(None),
                    _ => Err(explain("read", name, error)),
                }
            }
            (Err(error), _) => Err(explain("read", name, error)),
        }
    }

    async fn get(&self, name: &Path, range: Option<Range<u64>>) -> Answer<Bytes> {
        let Some(found) = self.open(name, range.clone()).await? else {
            return Ok(Bytes::new());
        };
        if range.is_none() && found.meta.size > MAX_RECORD_BYTES {
            return Err(RemoteError::damaged(name.as_ref(), "it is far too large"));
        }
        (found.bytes().await).map_err(|error| explain("read", name, error))
    }

    async fn get_run(&self, name: &Path, mut at: u64, lengths: Vec<usize>) -> Answer<Vec<Summed>> {
        let mut run = Vec::new();
        // A file's stream comes 8 KiB at a time, each from another thread.
        if self.directory.is_some() {
            for length in lengths {
                let end = at.saturating_add(length as u64);
                run.push(self.get(name, Some(at..end)).await?.into());
                at = end;
            }
            return Ok(run);
        }
        let end = at.saturating_add(lengths.iter().sum::<usize>() as u64);
        let found = self.open(name, Some(at..end)).await?;
        let body = found.map_or_else(|| futures::stream::empty().boxed(), GetResult::into_stream);
        let (mut body, mut unused) = (body.fuse(), Bytes::new());
        let mut next =
            async || (body.try_next().await).map_err(|error| explain("read", name, error));
        for length in lengths {
            let mut bytes = Vec::with_capacity(length);
            while bytes.len() < length {
                if unused.is_empty() {
                    let Some(more) = next().await? else { break };
                    unused = more;
                }
                let count = unused.len().min(length - bytes.len());
                bytes.extend_from_slice(&unused[..count]);
                unused.advance(count);
            }
            run.push(Bytes::from(bytes).into());
        }
        // Only a body that is read to its end leaves its connection fit for another request.
        next().await?;
        Ok(run)
    }

    async fn remove(&self, folder: &Path) -> Answer<()> {
        // `object_store` does not list the file that a write which was cut short leaves.
        if let Some(root) = &self.directory {
            let remove = |path: &std::path::Path| match std::fs::remove_dir_all(path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            };
            Self::on_disk(root.join(folder.as_ref()), "remove", remove).await?;
            // The folder that has a topic's name goes with the last topic of that name.
            if let [name, _] = &Vec::from_iter(folder.parts())[..] {
                _ = Self::on_disk(root.join(name.as_ref()), "remove", |p| {
                    std::fs::remove_dir(p)
                })
                .await;
            }
            return Ok(());
        }
        let names = self.store.list(Some(folder)).map_ok(|found| found.location);
        let removed = self.store.delete_stream(names.boxed());
        let removed = removed.try_for_each(|_| std::future::ready(Ok(()))).await;
        removed.map_err(|error| explain("remove", folder, error))
    }
}

impl Objects for RemoteStore {
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> Asked<()> {
        self.ask(name, |client, name| async move {
            let put = client.store.put(&name, pieces.into_iter().collect()).await;
            put.map(drop)
                .map_err(|error| explain("write", &name, error))
        })
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> Asked<Bytes> {
        self.ask(name, |client, name| async move {
            client.get(&name, range).await
        })
    }

    fn get_run(&self, name: &str, start: u64, lengths: Vec<usize>) -> Asked<Vec<Summed>> {
        self.ask(name, |client, name| async move {
            client.get_run(&name, start, lengths).await
        })
    }

    fn folders(&self, folder: &str) -> Asked<Vec<String>> {
        self.ask(folder, |client, folder| async move {
            let listed = client.store.list_with_delimiter(Some(&folder)).await;
            let listed = listed.map_err(|error| explain("list", &folder, error))?;
            let names = listed.common_prefixes.iter().filter_map(Path::filename);
            Ok(names.map(str::to_owned).collect())
        })
    }

    fn remove(&self, folder: &str) -> Asked<()> {
        self.ask(folder, |client, folder| async move {
            client.remove(&folder).await
        })
    }
}

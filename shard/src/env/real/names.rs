//! Looking up the names of other nodes. Each dial asks again, so an address may change.
//!
//! While a machine's first name server is down, every answer takes seconds, which is longer than a
//! dial waits. So a name whose last answer was slow gets that answer at once, and is looked up in
//! the background for the next dial.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use futures::channel::oneshot;

/// A quarter of the time that a dial has.
const SLOW: Duration = Duration::from_millis(500);

type Answer = Result<Vec<IpAddr>, String>;

#[derive(Default)]
struct Name {
    /// Those who wait for the look-up that is under way, if one is. So a name has one thread.
    waiters: Option<Vec<oneshot::Sender<Answer>>>,
    slow_answer: Option<Vec<IpAddr>>,
}

/// Only dials take this lock, and never while they wait.
fn names() -> MutexGuard<'static, BTreeMap<String, Name>> {
    static NAMES: Mutex<BTreeMap<String, Name>> = Mutex::new(BTreeMap::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) async fn resolve(host: &str) -> io::Result<Vec<IpAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![ip]);
    }
    let answer = ask(host, |host| {
        let found = (host, 0).to_socket_addrs().map_err(|e| e.to_string())?;
        Ok(found.map(|address| address.ip()).collect())
    })?;
    (answer.await.map_err(io::Error::other)?).map_err(io::Error::other)
}

fn ask(
    host: &str,
    look_up: impl FnOnce(&str) -> Answer + Send + 'static,
) -> io::Result<oneshot::Receiver<Answer>> {
    let mut names = names();
    let name = names.entry(host.to_owned()).or_default();
    if name.waiters.is_none() {
        // A thread of its own: a slow name server must not hold up the disk's blocking threads.
        let (host, started) = (host.to_owned(), Instant::now());
        let work = move || finish(&host, look_up(&host), started);
        thread::Builder::new().name("resolve".into()).spawn(work)?;
    }
    let (waiters, (answer, answered)) = (name.waiters.get_or_insert_default(), oneshot::channel());
    waiters.retain(|waiter| !waiter.is_canceled());
    match &name.slow_answer {
        Some(known) => _ = answer.send(Ok(known.clone())),
        None => waiters.push(answer),
    }
    Ok(answered)
}

fn finish(host: &str, answer: Answer, started: Instant) {
    let mut names = names();
    let (host, name) = names.remove_entry(host).expect("it is being looked up");
    if started.elapsed() >= SLOW {
        let name = Name {
            waiters: None,
            slow_answer: answer.clone().ok().or(name.slow_answer),
        };
        names.insert(host, name);
    }
    drop(names);
    for waiter in name.waiters.into_iter().flatten() {
        // Its dial may have run out of time.
        _ = waiter.send(answer.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::executor::block_on;

    use super::*;

    fn at(last: u8) -> Answer {
        Ok(vec![[10, 0, 0, last].into()])
    }

    #[test]
    fn a_slow_answer_serves_the_next_dial_until_a_newer_one_comes() {
        let (reply, replied) = mpsc::channel();
        let first = ask("slow", |_| {
            thread::sleep(SLOW);
            at(1)
        });
        assert_eq!(block_on(first.unwrap()), Ok(at(1)));

        let mut second = ask("slow", move |_| replied.recv().unwrap()).unwrap();
        let mut third = ask("slow", |_| unreachable!("one is under way")).unwrap();
        assert_eq!(second.try_recv(), Ok(Some(at(1))));
        assert_eq!(third.try_recv(), Ok(Some(at(1))));

        reply.send(at(2)).unwrap();
        while block_on(ask("slow", |_| at(2)).unwrap()) != Ok(at(2)) {
            thread::yield_now();
        }
    }

    #[test]
    fn dials_share_a_look_up_and_a_failure_is_not_kept() {
        let (reply, replied) = mpsc::channel();
        let first = ask("late", move |_| replied.recv().unwrap()).unwrap();
        let second = ask("late", |_| at(9)).unwrap();
        let unknown = Err("unknown".to_owned());
        reply.send(unknown.clone()).unwrap();
        assert_eq!(block_on(first), Ok(unknown.clone()));
        assert_eq!(block_on(second), Ok(unknown));
        assert_eq!(block_on(ask("late", |_| at(1)).unwrap()), Ok(at(1)));
    }
}

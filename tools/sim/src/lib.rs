//! Whole nodes of the production code on one thread, under faults that one seed chooses.
//!
//! Clients speak Kafka's protocol over the fake network, and write down what they see. After the
//! faults the cluster must make progress, everything is read back, and the history is checked.

mod bait;
mod clients;
mod cluster;
mod faults;
pub mod hops;
mod rest;
mod restore;
mod scene;
mod store;

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::{Rc, Weak};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use millrace_history::{Event, Operation};
pub use millrace_shard::env::PlantedBug;
use millrace_shard::env::fake::Sim;

use bait::Bait;
use cluster::Cluster;
use faults::Faults;
use scene::{Phase, Scene};

/// How many nodes a cluster starts with. A seed draws one of these.
const NODE_COUNTS: [usize; 10] = [1, 3, 3, 3, 3, 3, 3, 3, 3, 5];

/// From the end of the faults to the last write and commit, and again for each phase after that.
const PROGRESS_BOUND: Duration = Duration::from_secs(30);

/// How often each kind of thing happened, which shows what the seeds exercise.
pub type Tally = BTreeMap<String, u64>;

/// What a run has beside its seed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub bug: Option<PlantedBug>,
    /// Narrows the seed's choices to those under which this bug shows, planted or not.
    pub bait: Option<PlantedBug>,
}

pub struct Report {
    /// The violation, the panic, or who was stuck.
    pub failure: Option<String>,
    /// A digest of every task polled and every byte sent.
    pub trace: u64,
    pub history: Vec<Operation>,
    pub tally: Tally,
}

thread_local! {
    static CURRENT: RefCell<Weak<Sim>> = const { RefCell::new(Weak::new()) };
}

/// The time in the simulation that this thread is running, for logs.
pub fn simulated_time() -> Option<Duration> {
    CURRENT.with_borrow(Weak::upgrade).map(|sim| sim.now().0)
}

pub fn run(seed: u64, setup: Setup) -> Report {
    let mut rng = Rng::with_seed(seed);
    let sim = Rc::new(Sim::new(rng.u64(..)));
    sim.plant(setup.bug);
    CURRENT.set(Rc::downgrade(&sim));
    let bait = setup.bait.map(Bait::of).unwrap_or_default();
    let drawn = NODE_COUNTS[rng.usize(..NODE_COUNTS.len())];
    let mut scene = Scene::new(bait.node_count.unwrap_or(drawn), bait);
    scene.has_transactions = scene.bait.has_transactions.unwrap_or(rng.u8(..4) > 0);
    scene.has_tiers = scene.bait.has_tiers.unwrap_or(rng.bool());
    let scene = Rc::new(scene);
    let outcome = catch_unwind(AssertUnwindSafe(|| play(&sim, &scene, rng)));
    let (trace, (history, tally)) = (sim.trace(), scene.take_findings());
    let outcome = match outcome {
        Ok(outcome) => catch_unwind(AssertUnwindSafe(|| drop(sim))).map(|()| outcome),
        Err(panic) => {
            // What a panic left half done may panic again when it is dropped.
            std::mem::forget(sim);
            Err(panic)
        }
    };
    let outcome = outcome
        .unwrap_or_else(|panic| Err(describe(&*panic)))
        .and_then(|()| millrace_history::check(&history).map_err(|found| found.to_string()));
    Report {
        failure: outcome.err(),
        trace,
        history,
        tally,
    }
}

/// Runs the seeds on every core, and gives their tally and how many failed.
pub fn run_many(
    seeds: Range<u64>,
    setup: Setup,
    on_failure: impl Fn(u64, &str) + Sync,
) -> (Tally, u64) {
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((Tally::new(), 0)));
    let next = || seeds.lock().expect("no panic holds it").next();
    let work = || {
        while let Some(seed) = next() {
            let report = run(seed, setup);
            let (tally, failed) = &mut *totals.lock().expect("no panic holds it");
            for (name, count) in report.tally {
                *tally.entry(name).or_default() += count;
            }
            if let Some(failure) = report.failure {
                *failed += 1;
                on_failure(seed, &failure);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    totals.into_inner().expect("no panic holds it")
}

fn play(sim: &Sim, scene: &Rc<Scene>, mut rng: Rng) -> Result<(), String> {
    let mut cluster = Cluster::start(sim, scene, rng.fork(), None);
    clients::start(sim, scene, rng.fork());
    let remains = Faults::new(sim, scene, rng.fork()).inflict(&mut cluster)?;

    let bound = PROGRESS_BOUND.as_micros() as u64;
    scene.record("faults", sim.now()..sim.now(), Event::Healed { bound });
    for phase in Phase::AFTER_FAULTS {
        scene.enter(phase);
        if !cluster.run_until(PROGRESS_BOUND, || scene.is_phase_over())? {
            let (clients, nodes) = (scene.awaited_clients(), cluster.nodes_not_serving());
            return Err(format!(
                "no progress: {clients:?} did not finish {phase:?} in {PROGRESS_BOUND:?}; nodes not serving: {nodes:?}"
            ));
        }
    }
    // One that holds no replica has not been missed so far.
    cluster.wait_for_each(
        PROGRESS_BOUND,
        |n| n.is_serving() || n.is_retired,
        "does not serve",
    )?;
    rest::wait(&mut cluster, &scene.store)?;
    cluster.kill_all();
    let restored = remains.map_or(Ok(()), |remains| remains.restore(sim, scene, rng));
    restored.map_err(|failure| format!("after a restore: {failure}"))
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("panic: {}", text.unwrap_or("with no message"))
}

//! A fault that waits for one step of a transaction, and then strikes its coordinator, or at times
//! a node that is to get one of its markers.

use std::time::Duration;

use millrace_shard::env::fake::Link;

use super::Fault::{self, *};
use super::{Faults, Remedy};
use crate::cluster::{Cluster, host};
use crate::scene::{Cue, Step};

const STEP_WAIT: Duration = Duration::from_millis(700);
const STEPS: [Step; 4] = [Step::Added, Step::Staged, Step::Ending, Step::Ended];
/// The last needs a cluster.
const BLOWS: [Fault; 6] = [Crash, Crash, PowerLoss, CleanStop, Pause, Partition];

impl Faults<'_> {
    pub(super) fn aim(&mut self, cluster: &mut Cluster) -> Result<(), String> {
        let step = STEPS[self.rng.usize(..STEPS.len())];
        let Some(cue) = self.wait_for(cluster, step)? else {
            return Ok(());
        };
        let mut name = format!("faults aimed at {step:?}");
        let leader = self.rng.choice(cue.leaders).unwrap_or(cue.coordinator);
        let mut target = cue.coordinator;
        if step == Step::Ending && leader != target && self.rng.bool() {
            // The decision can commit without that node, but its markers cannot be written.
            let link = (host(target), host(leader));
            self.sim.set_link(link.0, link.1, Link::Cut);
            self.later(Remedy::Mend(vec![link]));
            self.wait_for(cluster, Step::Ended)?;
            name = "faults aimed between markers".to_owned();
        } else if self.rng.u8(..4) == 0 {
            target = leader;
        }
        // About as long as the next write takes to commit.
        let longest = 2 * self.usual_disk_latency + Duration::from_millis(2);
        cluster.run_until(longest.mul_f64(self.rng.f64()), || false)?;

        let blows = BLOWS.len() - usize::from(self.scene.node_count == 1);
        let (fault, index) = (BLOWS[self.rng.usize(..blows)], target as usize - 1);
        if cluster.nodes[index].is_running() {
            self.scene.count(&name, 1);
            self.hit(cluster, fault, index);
        }
        Ok(())
    }

    fn wait_for(&self, cluster: &mut Cluster, step: Step) -> Result<Option<Cue>, String> {
        self.scene.cue.take();
        cluster.run_until(STEP_WAIT, || self.scene.is_at(step))?;
        Ok(self.scene.cue.take().filter(|cue| cue.step == step))
    }
}

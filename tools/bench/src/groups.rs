//! A session's consumer groups: starting their members, counting their errors, and deleting them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use kafka_protocol::ResponseError::GroupIdNotFound;
use kafka_protocol::messages::{DeleteGroupsRequest, GroupId};
use millrace_client::Error as Failure;

use crate::member::{BACKOFF, Group, Member, REBALANCE_TIMEOUT, call, can_pass};
use crate::session::Shared;
use crate::{Endpoint, Error, Errors, Result};

#[derive(Default)]
pub struct Groups {
    groups: Vec<Arc<Group>>,
    /// A member leaves when its sender is dropped.
    members: Vec<(Sender<()>, JoinHandle<()>)>,
    failures: Option<Receiver<Failure>>,
}

impl Groups {
    /// Returns when every member has its partitions. After an error, `delete` is still due.
    pub fn form(
        &mut self,
        endpoint: &Endpoint,
        brokers: &[String],
        shared: &mut Shared,
    ) -> Result<()> {
        let (errors, failures) = channel();
        let (workload, mut flags) = (&shared.workload, Vec::new());
        for (place, ledger) in shared.ledgers.iter_mut().take(workload.groups).enumerate() {
            let group = Arc::new(Group {
                id: GroupId(format!("{}-{place}", shared.topic).into()),
                topic: shared.topic.clone(),
                brokers: brokers.to_vec(),
                security: endpoint.security.clone(),
                timeout: endpoint.timeout,
                member_count: workload.consumers,
                positions: ledger.publish(),
            });
            self.groups.push(Arc::clone(&group));
            for number in 0..workload.consumers {
                let ((keep, running), assigned) = (channel(), Arc::new(AtomicBool::new(false)));
                flags.push(Arc::clone(&assigned));
                let member = Member {
                    group: Arc::clone(&group),
                    number: number.try_into().expect("members are limited"),
                    assigned,
                    running,
                    errors: errors.clone(),
                    id: Default::default(),
                };
                self.members
                    .push((keep, thread::Builder::new().spawn(|| member.run())?));
            }
        }
        let (started, mut last) = (Instant::now(), None);
        loop {
            let formed = flags.iter().all(|flag| flag.load(Ordering::Relaxed));
            // Refusals are part of forming a group, and are not counted.
            for failure in failures.try_iter() {
                if !can_pass(&failure) {
                    return Err(failure.into());
                }
                last = Some(failure);
            }
            if formed {
                self.failures = Some(failures);
                return Ok(());
            }
            endpoint.check_interrupt()?;
            if started.elapsed() > endpoint.timeout + REBALANCE_TIMEOUT {
                return Err(Error::NoGroups(
                    last.map_or("no answer".to_owned(), |last| last.to_string()),
                ));
            }
            thread::sleep(BACKOFF);
        }
    }

    /// Counts what the members have met since the last call. Fails if one has had to give up.
    pub fn count(&self, errors: &mut Errors) -> Result<()> {
        for failure in self.failures.iter().flat_map(Receiver::try_iter) {
            if !can_pass(&failure) {
                return Err(failure.into());
            }
            crate::error::count(&failure.into(), errors);
        }
        Ok(())
    }

    /// Lets the members commit and leave, and deletes the groups.
    pub fn delete(&mut self) -> Result<()> {
        let threads = Vec::from_iter(self.members.drain(..).map(|(_, thread)| thread));
        for thread in threads {
            thread.join().expect("a member does not panic");
        }
        self.groups.drain(..).try_for_each(|group| delete(&group))
    }
}

fn delete(group: &Group) -> Result<()> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group.id.clone()]);
    let started = Instant::now();
    loop {
        let outcome = group.connect_to_coordinator().and_then(|mut coordinator| {
            let results = call(&mut coordinator, 1, &request)?.results;
            results
                .iter()
                .try_for_each(|result| group.check(result.error_code))
        });
        match outcome.as_ref().err().and_then(Failure::code) {
            Some(GroupIdNotFound) => return Ok(()),
            Some(code) if code.is_retriable() && started.elapsed() < group.timeout => {
                thread::sleep(BACKOFF)
            }
            _ => return Ok(outcome?),
        }
    }
}

//! A member of a group that reads nothing. It joins, looks up its partitions' offsets, commits new
//! ones, and at times leaves or falls silent. Every offset that it commits is unique, and so can be
//! traced.

use super::client::Client;
use super::group::{Group, Member, SESSION_TIMEOUT_MS, Tenure};
use crate::scene::Phase;

pub async fn run(mut client: Client, group: Group) {
    client.wait_for_a_topic().await;
    let mut member = Member::new(client, group);
    while !member.is_group_finished() {
        let is_healed = member.client.scene.phase() > Phase::Faults;
        match (member.tenure.clone(), member.client.rng.u8(..40)) {
            (Some(_), 0) if !is_healed => member.leave().await,
            (Some(_), 1) if !is_healed => member.client.rest(2 * SESSION_TIMEOUT_MS as u64).await,
            (Some(tenure), 2..24) if !tenure.owned.is_empty() => commit(&mut member, tenure).await,
            _ => keep_up(&mut member).await,
        }
        let longest_ms = if member.tenure.is_some() { 600 } else { 200 };
        member.client.rest(longest_ms).await;
    }
    member.leave().await;
}

async fn keep_up(member: &mut Member) {
    let gained = member.keep_up().await;
    if !gained.is_empty() {
        member.fetch_offsets(&gained).await;
    }
}

async fn commit(member: &mut Member, tenure: Tenure) {
    let client = &mut member.client;
    let partition = &tenure.owned[client.rng.usize(..tenure.owned.len())];
    let (offset, phase) = (client.scene.new_number() as i64, client.scene.phase());
    if member.commit(tenure.generation, partition, offset).await && phase >= Phase::LastWrites {
        member.finish_group();
    }
    // Only a classic member's commit counts as a heartbeat.
    if !member.is_classic() {
        keep_up(member).await;
    }
}

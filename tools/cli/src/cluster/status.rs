//! `cluster status`: the nodes, as one of them sees them.

use anyhow::Result;
use millrace_client::host_and_port;
use serde::{Deserialize, Serialize};

use super::http::{Admin, Call};
use crate::remote::{Remote, cell, joined, table};

#[derive(Deserialize, Serialize)]
pub struct Cluster {
    cluster_id: String,
    pub answered_by: i32,
    metadata_leader: Option<i32>,
    pub nodes: Vec<Node>,
    partitions: usize,
    pub leaderless: usize,
    under_replicated: usize,
    pub moving: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Node {
    pub id: i32,
    host: String,
    port: u16,
    peer: Option<String>,
    rack: Option<String>,
    pub live: bool,
    state: String,
    pub maintenance: bool,
    pub replicas: usize,
    leaders: usize,
}

impl Cluster {
    pub fn ask(admin: &Admin) -> Result<Self> {
        admin.ask(Call::Get("/v1/cluster"))
    }

    pub fn node(&self, id: i32) -> Option<&Node> {
        self.nodes.iter().find(|node| node.id == id)
    }
}

impl Node {
    /// That of its first listener.
    pub fn address(&self) -> String {
        host_and_port(&self.host, self.port.into())
    }

    fn row(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.address(),
            joined(self.rack.as_deref().map(cell)),
            if self.live { "up" } else { "down" }.to_owned(),
            match (self.state.as_str(), self.maintenance) {
                (state, false) => state.to_owned(),
                ("active", true) => "maintenance".to_owned(),
                (state, true) => format!("{state},maintenance"),
            },
            self.replicas.to_string(),
            self.leaders.to_string(),
        ]
    }
}

pub fn show(remote: &Remote, admin: &Admin) -> Result<()> {
    let cluster = Cluster::ask(admin)?;
    let header = [
        "NODE", "ADDRESS", "RACK", "STATUS", "STATE", "REPLICAS", "LEADERS",
    ];
    remote.print(&cluster, || {
        format!(
            "Cluster {} (metadata leader: {})\nPartitions: {} (leaderless: {}, under-replicated: {}, moving: {})\n\n{}",
            cluster.cluster_id,
            (cluster.metadata_leader).map_or("none".to_owned(), |node| node.to_string()),
            cluster.partitions,
            cluster.leaderless,
            cluster.under_replicated,
            cluster.moving,
            table(&header, cluster.nodes.iter().map(Node::row)),
        )
    })
}

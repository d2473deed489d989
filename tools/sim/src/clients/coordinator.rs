//! A client's way to the coordinator of one group or one transactional id.

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::{Request, StrBytes};

use super::client::Client;
use super::text;
use super::view::Address;

pub struct Coordinator {
    key: StrBytes,
    key_type: i8,
    /// Its node's id and address.
    found: Option<(i32, Address)>,
}

impl Coordinator {
    pub fn of_group(name: &str) -> Self {
        Self {
            key: text(name),
            key_type: 0,
            found: None,
        }
    }

    pub fn of_transactions(id: &str) -> Self {
        Self {
            key_type: 1,
            ..Self::of_group(id)
        }
    }

    pub fn node(&self) -> Option<i32> {
        self.found.as_ref().map(|(node, _)| *node)
    }

    pub fn forget(&mut self) {
        self.found = None;
    }

    pub async fn find(&mut self, client: &mut Client) -> Option<Address> {
        if self.found.is_none() {
            let request = FindCoordinatorRequest::default()
                .with_key(self.key.clone())
                .with_key_type(self.key_type);
            let to = client.any_node();
            let reply = client.call(&to, 3, request).await?;
            (client.check("FindCoordinator", reply.error_code, &[])).ok()?;
            self.found = Some((reply.node_id.0, Address::new(&reply.host, reply.port)));
        }
        self.found.clone().map(|(_, address)| address)
    }

    pub async fn call<R: Request>(
        &mut self,
        client: &mut Client,
        version: i16,
        request: R,
    ) -> Option<R::Response> {
        let to = self.find(client).await?;
        let reply = client.call(&to, version, request).await;
        self.found.take_if(|_| reply.is_none());
        reply
    }
}

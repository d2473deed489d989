//! The description of the admin API, which a test holds to the table of routes.

use millrace_shard::env::Env;

use super::call::Call;
use super::reply::{Answer, JSON, Reply};

const DESCRIPTION: &str = include_str!("openapi.json");

pub(super) async fn show<E: Env>(_: &Call<E>) -> Answer {
    Ok(Reply::new(JSON, DESCRIPTION))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::Value;

    use super::*;
    use crate::http::table::{Needs, ROUTES};

    /// For each method and path: its query parameters, and the ACL on the cluster that it needs.
    type Outline = BTreeMap<String, (Vec<String>, Option<String>)>;

    #[test]
    fn it_describes_each_route_and_no_other() {
        let description: Value = serde_json::from_str(DESCRIPTION).unwrap();
        assert_eq!(description["info"]["version"], env!("CARGO_PKG_VERSION"));
        let mut described = Outline::new();
        for (path, methods) in description["paths"].as_object().unwrap() {
            for (method, operation) in methods.as_object().unwrap() {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                let names = parameters
                    .map(|one| match one["$ref"].as_str() {
                        Some(place) => description.pointer(&place[1..]).unwrap(),
                        None => one,
                    })
                    .filter(|one| one["in"] == "query")
                    .map(|one| one["name"].as_str().unwrap().to_owned());
                let acl = operation["x-cluster-acl"].as_str().map(str::to_owned);
                let key = format!("{} {path}", method.to_uppercase());
                described.insert(key, (names.collect(), acl));
            }
        }
        let routes = ROUTES.iter().map(|route| {
            let acl = match route.needs {
                Needs::Cluster(operation) => Some(format!("{operation:?}")),
                Needs::Login => None,
            };
            let names = route.parameters().map(str::to_owned).collect();
            (format!("{} {}", route.method, route.path()), (names, acl))
        });
        let probes = ["GET /live", "GET /ready"].map(|key| (key.to_owned(), (Vec::new(), None)));
        assert_eq!(described, Outline::from_iter(routes.chain(probes)));
    }
}

//! The routes of the admin API: one row for each method of each path.
//!
//! A path's `{name}` stands for one segment. The names after a `?` are its query parameters, and
//! any other is refused. A GET also answers HEAD. A handler is an
//! `async fn<E: Env>(call: &Call<E>) -> Answer`, and is reached only past what its row needs.
//! `openapi.json` describes each row.

use futures::future::LocalBoxFuture;
use hyper::Method;
use millrace_shard::env::Env;

use self::Needs::*;
use super::call::Call;
use super::reply::Answer;
use crate::security::acl::Operation::{self, *};

macro_rules! routes {
    ($($method:ident $template:literal, $needs:expr, $($handler:ident)::+;)*) => {
        pub(super) static ROUTES: &[Route] =
            &[$(Route { method: Method::$method, template: $template, needs: $needs }),*];

        /// Starts the handler of the row at this place.
        pub(super) fn start<E: Env>(row: usize, call: &Call<E>) -> LocalBoxFuture<'_, Answer> {
            let handlers: &[Handler<E>] = &[$(|call| Box::pin(super::$($handler)::+(call))),*];
            handlers[row](call)
        }
    };
}

routes! {
    GET "/v1/openapi.json", Login, openapi::show;
    GET "/v1/health", Cluster(Describe), health::report;
    GET "/v1/cluster", Cluster(Describe), admin::show;
    POST "/v1/nodes/{node}/decommission", Cluster(Alter), admin::decommission;
    GET "/v1/nodes/{node}/maintenance", Cluster(Describe), maintenance::show;
    PUT "/v1/nodes/{node}/maintenance", Cluster(Alter), maintenance::enable;
    DELETE "/v1/nodes/{node}/maintenance", Cluster(Alter), maintenance::disable;
    GET "/v1/latency", Cluster(Describe), latency::report;
    GET "/v1/topics?search&after&limit", Login, topics::list;
    POST "/v1/topics", Login, topics::create;
    GET "/v1/topics/{topic}?after&limit", Login, topics::describe;
    DELETE "/v1/topics/{topic}", Login, topics::delete;
    PATCH "/v1/topics/{topic}/configs", Login, topics::alter;
    GET "/v1/topics/{topic}/records?partition&offset&time_ms&last&cursor&limit&wait_ms&max_bytes&read_committed&decode",
        Login, records::read;
    POST "/v1/topics/{topic}/records", Login, records::write;
    POST "/v1/topics/{topic}/restore", Cluster(Alter), restore::restore;
    GET "/v1/groups?search&after&limit", Login, groups::list;
    GET "/v1/groups/{group}", Login, groups::describe;
    GET "/metrics", Cluster(Describe), monitoring::metrics;
    GET "/v1/stats", Cluster(Describe), monitoring::stats;
    GET "/v1/log-level", Cluster(Describe), monitoring::log_level;
    PUT "/v1/log-level", Cluster(AlterConfigs), monitoring::set_log_level;
}

type Handler<E> = for<'a> fn(&'a Call<E>) -> LocalBoxFuture<'a, Answer>;

pub(super) struct Route {
    pub method: Method,
    template: &'static str,
    pub needs: Needs,
}

/// What a caller must have besides its credentials, where the node asks for those.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    /// Nothing here: its handler checks the topics and groups that it comes to.
    Login,
    /// An ACL for this on the cluster.
    Cluster(Operation),
}

impl Route {
    pub fn path(&self) -> &'static str {
        self.template.split('?').next().unwrap_or_default()
    }

    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + use<> {
        let query = self.template.split('?').skip(1);
        query.flat_map(|query| query.split('&'))
    }

    /// If the path is this route's: the name and the undecoded segment of each argument.
    pub fn arguments<'a>(&self, path: &'a str) -> Option<Vec<(&'static str, &'a str)>> {
        let (mut given, mut arguments) = (path.split('/'), Vec::new());
        for wanted in self.path().split('/') {
            let segment = given.next()?;
            match wanted.strip_prefix('{').and_then(|it| it.strip_suffix('}')) {
                Some(name) if !segment.is_empty() => arguments.push((name, segment)),
                None if segment == wanted => {}
                _ => return None,
            }
        }
        given.next().is_none().then_some(arguments)
    }

    pub fn takes(&self, method: &Method) -> bool {
        self.method == method || (self.method == Method::GET && method == Method::HEAD)
    }
}

//! The web console's files, from `broker/console`. They hold nothing of the cluster, so anyone may
//! have them, even before the node is ready.

use super::reply::Reply;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "dom.js",
    "format.js",
    "forms.js",
    "groups.js",
    "icon.svg",
    "index.html",
    "listing.js",
    "login.js",
    "main.js",
    "overview.js",
    "plot.js",
    "poll.js",
    "produce.js",
    "record.js",
    "records.js",
    "settings.js",
    "style.css",
    "topic.js",
    "topics.js",
    "traffic.js",
    "views.css",
];

pub(super) fn file(path: &str) -> Option<Reply> {
    let name = match path {
        "/" => "index.html",
        _ => (path.strip_prefix("/console/")).filter(|name| *name != "index.html")?,
    };
    let (_, content) = FILES.iter().find(|(each, _)| *each == name)?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(Reply::new(kind, *content))
}

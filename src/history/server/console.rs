//! The console's files, which are part of the binary.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 13] = [
    ("/", "text/html; charset=utf-8", include_str!("../console/index.html")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../console/console.css")),
    ("/icon.svg", "image/svg+xml", include_str!("../console/icon.svg")),
    ("/api.js", SCRIPT, include_str!("../console/api.js")),
    ("/controls.js", SCRIPT, include_str!("../console/controls.js")),
    ("/dom.js", SCRIPT, include_str!("../console/dom.js")),
    ("/main.js", SCRIPT, include_str!("../console/main.js")),
    ("/navigation.js", SCRIPT, include_str!("../console/navigation.js")),
    ("/notice.js", SCRIPT, include_str!("../console/notice.js")),
    ("/pages.js", SCRIPT, include_str!("../console/pages.js")),
    ("/parts.js", SCRIPT, include_str!("../console/parts.js")),
    ("/timeline.js", SCRIPT, include_str!("../console/timeline.js")),
    ("/token.js", SCRIPT, include_str!("../console/token.js")),
];

pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, content_type, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)))
    })
}

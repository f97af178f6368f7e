//! The files of `assets/`, embedded verbatim.

use axum::{Router, http::header::CONTENT_TYPE, response::Html, routing::get};

macro_rules! embed_files {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const SCRIPTS: &[(&str, &str)] = embed_files![
    "main.js",
    "lib/api.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/poll.js",
    "lib/route.js",
    "pages/fleet.js",
    "pages/dead-letters.js",
    "pages/questions.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/sign-in.js",
    "pages/step.js",
    "components/commands.js",
    "components/cost.js",
    "components/graph.js",
    "components/layout.js",
    "components/timeline.js",
    "components/transcript.js",
    "components/value.js",
    "components/widgets.js",
];
const STYLES: &[(&str, &str)] = embed_files!["styles/base.css", "styles/run.css", "styles/widgets.css"];
const IMAGES: &[(&str, &str)] = embed_files!["icon.svg"];

pub fn build_router() -> Router {
    let mut router = Router::new().route("/", get(Html(include_str!("../assets/index.html"))));
    for (media_type, files) in [
        ("text/javascript; charset=utf-8", SCRIPTS),
        ("text/css; charset=utf-8", STYLES),
        ("image/svg+xml", IMAGES),
    ] {
        for &(name, text) in files {
            router = router.route(&format!("/{name}"), get(([(CONTENT_TYPE, media_type)], text)));
        }
    }
    router
}

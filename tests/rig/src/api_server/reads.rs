//! Lists and watches.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::kinds::Kind;
use super::refusal::Refusal;
use super::route::Route;
use super::selector::Selector;
use super::state::{Change, State};

const LONGEST_WATCH_SECONDS: u64 = 1800;

pub fn list(state: &mut State, kind: &Kind, route: &Route) -> Result<String, Refusal> {
    let (revision, mut objects) = match route.number("continue") {
        Some(token) => state.continuations.get(token as usize).cloned().ok_or_else(|| expired(token))?,
        None => {
            let selector = Selector::of(route);
            let selected = state.objects(&kind.qualified()).filter(|object| selector.matches(&object.value));
            (state.revision, selected.cloned().collect::<Vec<_>>())
        }
    };
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(limit) = route.number("limit").filter(|limit| (1..objects.len() as u64).contains(limit)) {
        metadata["continue"] = state.continuations.len().to_string().into();
        state.continuations.push((revision, objects.split_off(limit as usize)));
    }
    let version = route.api_version();
    let items = objects.iter().map(|object| object.in_version(&version)).collect::<Vec<_>>().join(",");
    Ok(format!(r#"{{"apiVersion":"{version}","kind":"{}List","metadata":{metadata},"items":[{items}]}}"#, kind.name))
}

fn expired(version: u64) -> Refusal {
    Refusal::new(410, "Expired", format!("too old resource version: {version}"))
}

pub fn watch(state: Arc<Mutex<State>>, kind: Arc<Kind>, route: &Route) -> Result<Body, Refusal> {
    let version = route.number("resourceVersion").filter(|version| *version > 0);
    let watch = Watch {
        state,
        kind,
        api_version: route.api_version(),
        selector: Selector::of(route),
        revision: version.ok_or_else(|| Refusal::not_simulated("watches that start without a version"))?,
        ends: Instant::now() + Duration::from_secs(route.number("timeoutSeconds").unwrap_or(LONGEST_WATCH_SECONDS)),
        wants_bookmark: route.parameter("allowWatchBookmarks") == Some("true"),
        has_ended: false,
    };
    Ok(Body::from_stream(futures::stream::unfold(watch, async |mut watch| {
        let lines = watch.next_lines().await?;
        Some((Ok::<_, Infallible>(lines), watch))
    })))
}

struct Watch {
    state: Arc<Mutex<State>>,
    kind: Arc<Kind>,
    api_version: String,
    selector: Selector,
    /// It has told of every change up to this.
    revision: u64,
    ends: Instant,
    wants_bookmark: bool,
    has_ended: bool,
}

impl Watch {
    async fn next_lines(&mut self) -> Option<String> {
        if self.has_ended {
            return None;
        }
        if let Ok(lines) = timeout_at(self.ends, std::future::poll_fn(|context| self.poll_lines(context))).await {
            return Some(lines);
        }
        self.has_ended = true;
        let metadata = json!({"resourceVersion": self.revision.to_string()});
        let bookmark = json!({"apiVersion": self.api_version, "kind": self.kind.name, "metadata": metadata});
        self.wants_bookmark.then(|| line("BOOKMARK", &bookmark.to_string()))
    }

    fn poll_lines(&mut self, context: &Context) -> Poll<String> {
        let mut state = self.state.lock();
        if self.revision < state.compacted {
            self.has_ended = true;
            return Poll::Ready(line("ERROR", &expired(self.revision).to_status().to_string()));
        }
        let newest = state.revision;
        let table = state.table(&self.kind.qualified());
        let told = table.changes.partition_point(|change| change.revision <= self.revision);
        let lines: String = table.changes[told..].iter().filter_map(|change| self.line_for(change)).collect();
        self.revision = self.revision.max(newest);
        if !lines.is_empty() {
            return Poll::Ready(lines);
        }
        if !table.waiting.iter().any(|waker| waker.will_wake(context.waker())) {
            table.waiting.push(context.waker().clone());
        }
        Poll::Pending
    }

    /// An object that enters or leaves the selection counts as added or deleted.
    fn line_for(&self, change: &Change) -> Option<String> {
        let was_selected = change.old.as_ref().is_some_and(|old| self.selector.matches(&old.value));
        let is_selected = !change.is_deletion && self.selector.matches(&change.new.value);
        let event = match (was_selected, is_selected) {
            (false, false) => return None,
            (false, true) => "ADDED",
            (true, true) => "MODIFIED",
            (true, false) if change.is_deletion => "DELETED",
            (true, false) => {
                let mut last_selected = change.old.as_ref()?.value.clone();
                last_selected["apiVersion"] = self.api_version.clone().into();
                last_selected["metadata"]["resourceVersion"] = change.revision.to_string().into();
                return Some(line("DELETED", &last_selected.to_string()));
            }
        };
        Some(line(event, &change.new.in_version(&self.api_version)))
    }
}

fn line(event: &str, object: &str) -> String {
    format!("{{\"type\":\"{event}\",\"object\":{object}}}\n")
}

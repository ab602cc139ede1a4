//! What a team's token is refused, and the last look at what it is told.

use std::sync::Arc;

use axum::Extension;
use axum::response::Response;
use berth_actors::model::{ObjectRef, Team};
use http::StatusCode;
use serde_json::Value;

use super::api::failure;

/// The guard puts it on the request of a team's token.
pub type TeamOfCaller = Option<Extension<Arc<Team>>>;

pub fn refusal(team: &Team) -> Response {
    let message = format!("this token reads only the namespaces {team}, and this needs the whole log");
    failure(StatusCode::FORBIDDEN, message)
}

/// A team's own records can name a stranger, such as the holder of a number that it wanted.
pub fn hide_strangers(answer: &mut Value, team: &Team) {
    match answer {
        Value::String(text) => *text = ObjectRef::hide_in(text, |object| is_stranger(object, team)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_strangers(item, team)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hide_strangers(field, team)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// A host with a path, or a URL, has the form of an object but not its kind or namespace.
fn is_stranger(object: &ObjectRef, team: &Team) -> bool {
    // A balancer that stands alone is named after its object.
    if let Some(own) = object.as_str().strip_prefix("balancer/").and_then(ObjectRef::parse) {
        return is_stranger(&own, team);
    }
    let has_kind = object.kind().chars().all(|c| c.is_ascii_lowercase());
    has_kind && !object.namespace().is_empty() && !team.owns(object)
}

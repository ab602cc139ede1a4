//! What a user can do.

use super::objects::DRIVER_URL;
use crate::support::manifests::With;
use crate::support::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub story: String,
    pub action: Action,
    /// The owner that hereby gives up its ports or asks for others, as `berth who` names it.
    pub frees: Option<String>,
    /// The pod, or the Service with all its pods, that may hereby lose traffic.
    pub withdraws: Option<String>,
    /// The Service whose source ranges are hereby edited.
    pub lists: Option<String>,
}

impl Move {
    /// One that takes nothing from anyone.
    pub fn new(story: String, action: Action) -> Self {
        Self { story, action, frees: None, withdraws: None, lists: None }
    }

    pub fn freeing(self, kind: &str, name: &str) -> Self {
        Self { frees: Some(format!("{kind}/default/{name}")), ..self }
    }

    pub fn listing(self, name: &str) -> Self {
        Self { lists: Some(name.into()), ..self }
    }

    pub fn withdrawing(self, name: &str) -> Self {
        Self { withdraws: Some(name.into()), ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Apply(Value),
    /// A pod then terminates, and stays until it is ended.
    Delete(&'static str, String),
    StartPod {
        pod: Value,
        ip: String,
    },
    SetReady(String, bool),
    EndPod(String),
    /// One of the balancers that there are by then, chosen by this number.
    Drain(usize),
    CancelDrains,
}

impl Action {
    /// The object that it makes or edits, if it does.
    pub fn applied(&self) -> Option<Value> {
        match self {
            Self::Apply(object) => Some(object.clone()),
            Self::StartPod { pod, ip } => Some(pod.clone().with(json!({"status": {"podIP": ip}}))),
            _ => None,
        }
    }

    /// Returns the name of the balancer that it drained, if it did.
    pub async fn perform(self, objects: &Objects, driver_url: &str) -> Result<Option<String>> {
        match self {
            Self::Apply(object) => {
                objects.apply([serde_json::from_str(&object.to_string().replace(DRIVER_URL, driver_url))?]).await?;
            }
            Self::Delete(kind, name) => unless_gone(objects.delete(kind, &name).await)?,
            Self::StartPod { pod, ip } => {
                let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
                objects.apply([pod]).await?;
                set_status(objects, &name, json!({"phase": "Running", "podIP": ip, "conditions": ready(true)})).await?;
            }
            Self::SetReady(pod, is_ready) => set_status(objects, &pod, json!({"conditions": ready(is_ready)})).await?,
            Self::EndPod(pod) => objects.end_pod(&pod).await?,
            Self::Drain(number) => {
                let names = balancer_names(objects).await?;
                let Some(name) = names.iter().cycle().nth(number) else { return Ok(None) };
                set_drain(objects, name, true).await?;
                return Ok(Some(name.clone()));
            }
            Self::CancelDrains => {
                for name in balancer_names(objects).await? {
                    set_drain(objects, &name, false).await?;
                }
            }
        }
        Ok(None)
    }
}

fn ready(is_ready: bool) -> Value {
    json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}])
}

async fn set_status(objects: &Objects, pod: &str, status: Value) -> Result<()> {
    objects.patch("pods", &format!("default/{pod}/status"), json!({"status": status})).await
}

async fn balancer_names(objects: &Objects) -> Result<Vec<String>> {
    let balancers = objects.list("balancers").await?;
    Ok(balancers.iter().filter_map(|balancer| balancer["metadata"]["name"].as_str()).map(str::to_owned).collect())
}

async fn set_drain(objects: &Objects, name: &str, drain: bool) -> Result<()> {
    unless_gone(objects.patch("balancers", name, json!({"spec": {"drain": drain}})).await)
}

/// Berth deletes some objects itself.
fn unless_gone(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if is_not_found(&error) { Ok(()) } else { Err(error) })
}

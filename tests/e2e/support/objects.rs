//! Reads, writes and waits for a cluster's objects, as JSON. The tests on real nodes use it too.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use berth_sandbox::wait_for;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use super::manifests::{With, object};

pub const GAME_SERVERS: &str = "agones.dev/v1/gameservers";

pub type Endpoint = berth::api::Endpoint;

pub struct Objects {
    client: kube::Client,
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|found| found["type"] == kind).unwrap_or(&Value::Null)
}

/// Empty unless it is a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}

/// `kind` is a plural, with its group and version if it is not one of the usual ones.
fn path(kind: &str, namespace: &str, name: &str) -> String {
    let (group, plural) = match kind.rsplit_once('/') {
        Some((group, plural)) => (format!("/apis/{group}"), plural),
        None if ["balancerpools", "balancers", "portclaims"].contains(&kind) => {
            ("/apis/berth.dev/v1alpha1".into(), kind)
        }
        None if ["deployments", "statefulsets"].contains(&kind) => ("/apis/apps/v1".into(), kind),
        None => ("/api/v1".into(), kind),
    };
    let is_global = namespace.is_empty() || ["balancerpools", "balancers", "nodes", "namespaces"].contains(&kind);
    let is_global = is_global || plural == "gatewayclasses";
    let scope = if is_global { String::new() } else { format!("/namespaces/{namespace}") };
    format!("{group}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
}

fn named(kind: &str, name: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    path(kind, namespace, name)
}

impl Objects {
    pub fn new(client: kube::Client) -> Self {
        Self { client }
    }

    pub async fn request(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        Ok(self
            .client
            .request(request.body(if body.is_null() { Vec::new() } else { body.to_string().into() })?)
            .await?)
    }

    /// Creates or updates each object, in order, by server-side apply.
    pub async fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.apply_one(object).await?;
        }
        Ok(())
    }

    pub async fn apply_many(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        futures::stream::iter(objects).map(|object| self.apply_one(object)).buffer_unordered(8).try_collect().await
    }

    async fn apply_one(&self, object: Value) -> Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (version, kind, meta) =
            (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase(), &object["metadata"]);
        let plural = match kind.strip_suffix("policy") {
            Some(start) => format!("{start}policies"),
            None if kind.ends_with('s') => format!("{kind}es"),
            None => format!("{kind}s"),
        };
        let kind = if version == "v1" { plural } else { format!("{version}/{plural}") };
        let path =
            format!("{}?fieldManager=test&force=true", path(&kind, &text(&meta["namespace"]), &text(&meta["name"])));
        self.request("PATCH", &path, "application/apply-patch+yaml", &object).await.map(drop)
    }

    /// `name` may be `namespace/name`, and may end in `/status`.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.request("PATCH", &named(kind, name), "application/merge-patch+json", &patch).await.map(drop)
    }

    /// As `kubectl replace` does, for one of Kubernetes' own kinds.
    pub async fn replace(&self, kind: &str, object: &Value) -> Result<()> {
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        self.request("PUT", &path(kind, namespace, name), "application/json", object).await.map(drop)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.request("DELETE", &named(kind, name), "application/json", &Value::Null).await.map(drop)
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.request("GET", &named(kind, name), "application/json", &Value::Null).await
    }

    /// In all namespaces.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        let mut list = self.request("GET", &path(kind, "", ""), "application/json", &Value::Null).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Waits until the object satisfies `holds`, and returns it.
    pub async fn when(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{kind} {name}"), async || {
            let object = self.get(kind, name).await?;
            ensure!(holds(&object), "it is {}", brief(object));
            Ok(object)
        })
        .await
    }

    pub async fn gone(&self, kind: &str, name: &str) -> Result<()> {
        wait_for(&format!("{kind} {name} to go"), async || match self.get(kind, name).await {
            Ok(object) => bail!("it is {}", brief(object)),
            Err(error) if is_not_found(&error) => Ok(()),
            Err(error) => Err(error),
        })
        .await
    }

    /// Waits until a `PortClaim` is Ready, for its present spec and not in a move, and returns its endpoints.
    pub async fn ready(&self, claim: &str) -> Result<Vec<Endpoint>> {
        let is_ready = |claim: &Value| {
            let ready = condition(claim, "Ready");
            ready["reason"] == "Serving" && ready["observedGeneration"] == claim["metadata"]["generation"]
        };
        Ok(serde_json::from_value(self.when("portclaims", claim, is_ready).await?["status"]["endpoints"].take())?)
    }

    /// Waits until a `PortClaim` is Ready on these external ports.
    pub async fn ready_on(&self, claim: &str, ports: &[u16]) -> Result<Vec<Endpoint>> {
        let has_ports = |claim: &Value| {
            claim["status"]["endpoints"]
                .as_array()
                .is_some_and(|all| all.iter().map(|found| &found["externalPort"]).eq(ports))
        };
        self.when("portclaims", claim, has_ports).await?;
        self.ready(claim).await
    }

    /// Waits until there are `count` claims, all Ready, and returns their endpoints by name.
    pub async fn all_ready(&self, count: usize) -> Result<BTreeMap<String, Vec<Endpoint>>> {
        wait_for("every claim to be Ready", async || {
            let claims = self.list("portclaims").await?;
            let waiting = claims.iter().find(|claim| condition(claim, "Ready")["reason"] != "Serving");
            ensure!(
                claims.len() == count && waiting.is_none(),
                "there are {}, and this is not: {waiting:?}",
                claims.len()
            );
            let entry = |mut claim: Value| {
                Ok((
                    claim["metadata"]["name"].as_str().unwrap().to_owned(),
                    serde_json::from_value(claim["status"]["endpoints"].take())?,
                ))
            };
            claims.into_iter().map(entry).collect()
        })
        .await
    }

    /// Waits until Ready is False for this reason, with this in its message, and an Event says so.
    pub async fn shows(&self, kind: &str, name: &str, reason: &str, text: &str) -> Result<()> {
        let says = |found: &Value| {
            found["reason"] == reason && found["message"].as_str().is_some_and(|all| all.contains(text))
        };
        self.when(kind, name, |object| {
            says(condition(object, "Ready")) && condition(object, "Ready")["status"] == "False"
        })
        .await?;
        self.event(name, reason, text).await
    }

    pub async fn event(&self, name: &str, reason: &str, text: &str) -> Result<()> {
        wait_for(&format!("an Event {reason} on {name} with {text:?}"), async || {
            let mut events = self.list("events").await?;
            events.retain(|event| event["involvedObject"]["name"] == name.rsplit('/').next().unwrap());
            let told: Vec<_> =
                events.iter().map(|event| (&event["reason"], event["message"].as_str().unwrap_or_default())).collect();
            ensure!(told.iter().any(|(why, message)| *why == reason && message.contains(text)), "there are {told:?}");
            Ok(())
        })
        .await
    }

    /// Deletes a pod as its kubelet would, once its containers have ended.
    pub async fn end_pod(&self, name: &str) -> Result<()> {
        let path = format!("{}?gracePeriodSeconds=0", named("pods", name));
        self.request("DELETE", &path, "application/json", &Value::Null).await.map(drop)
    }

    /// Makes a pod's GameServer, as Agones would have, and returns the pod with that as its owner.
    pub async fn game_server(&self, pod: Value) -> Result<Value> {
        let name =
            format!("{}/{}", pod["metadata"]["namespace"].as_str().unwrap(), pod["metadata"]["name"].as_str().unwrap());
        let server = object("agones.dev/v1", "GameServer", &name, json!({"template": {}}));
        self.apply([server.with(json!({"status": {"state": "Ready"}}))]).await?;
        let metadata = self.get(GAME_SERVERS, &name).await?["metadata"].take();
        let owner = json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "name": metadata["name"], "uid": metadata["uid"], "controller": true});
        Ok(pod.with(json!({"metadata": {"ownerReferences": [owner]}})))
    }

    /// Installs the part of Agones' CRD that Berth relies on. Like the real one, it has no status subresource.
    pub async fn install_agones(&self) -> Result<()> {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "agones.dev", "scope": "Namespaced", "names": {"kind": "GameServer", "plural": "gameservers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gameservers.agones.dev", spec);
        self.apply([crd.with(json!({"metadata": {"namespace": null}}))]).await?;
        wait_for("GameServers to be served", async || self.list(GAME_SERVERS).await).await.map(drop)
    }

    pub async fn pod_ip(&self, name: &str) -> Result<String> {
        let pod = self.when("pods", name, |pod| pod["status"]["podIP"].is_string()).await?;
        Ok(pod["status"]["podIP"].as_str().unwrap().to_owned())
    }
}

fn brief(mut object: Value) -> Value {
    object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    object
}

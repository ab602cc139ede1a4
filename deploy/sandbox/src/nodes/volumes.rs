//! Gives each PersistentVolumeClaim a folder, as a cluster's storage provisioner would.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

/// The storage class whose volumes any node can mount. Those of the default class stay on their first node.
pub const MOVABLE_STORAGE: &str = "movable";
const LOCAL_STORAGE: &str = "local";
const PROVISIONER: &str = "berth.dev/sandbox";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Creates both storage classes, and serves their claims from `dir` until the runtime ends.
pub(super) async fn provide(client: Client, dir: PathBuf) -> Result<()> {
    for name in [LOCAL_STORAGE, MOVABLE_STORAGE] {
        let is_default = (name == LOCAL_STORAGE).to_string();
        let class = serde_json::from_value(json!({
            "metadata": {"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": is_default}},
            "provisioner": PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
        }))?;
        Api::<StorageClass>::all(client.clone()).create(&Default::default(), &class).await?;
    }
    tokio::spawn(async move {
        let claims = watcher(Api::all(client.clone()), watcher::Config::default());
        let mut claims = pin!(claims.default_backoff().applied_objects());
        while let Some(event) = claims.next().await {
            let Ok(claim) = event else { continue };
            if let Err(error) = provision(client.clone(), dir.clone(), claim).await {
                eprintln!("cannot provide a volume: {error:#}");
            }
        }
    });
    Ok(())
}

async fn provision(client: Client, dir: PathBuf, claim: PersistentVolumeClaim) -> Result<()> {
    let spec = claim.spec.as_ref().context("the claim has no spec")?;
    let (Some(node), None) = (claim.annotations().get(SELECTED_NODE), &spec.volume_name) else { return Ok(()) };
    let name = format!("volume-{}", claim.uid().context("the claim has no UID")?);
    let folder = dir.join(&name);
    fs::create_dir_all(&folder)?;
    let nodes = match spec.storage_class_name.as_deref() {
        Some(MOVABLE_STORAGE) => json!({"key": "kubernetes.io/hostname", "operator": "Exists"}),
        _ => json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}),
    };
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "claimRef": claim.object_ref(&()),
            "storageClassName": spec.storage_class_name,
            "accessModes": spec.access_modes,
            "capacity": spec.resources.as_ref().map(|resources| &resources.requests),
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [nodes]}]}},
        },
    });
    let volumes = Api::<PersistentVolume>::all(client);
    volumes.patch(&name, &PatchParams::apply("sandbox").force(), &Patch::Apply(volume)).await?;
    Ok(())
}

//! Saving a cluster's objects, and putting them into another cluster as they were.
//!
//! An API server gives every new object a new UID and creation time, and Berth would rightly take it for another
//! object. So they go straight into etcd, as a restore of a cluster does it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::fixture::text;
use crate::support::*;

const BUILT_IN: [&str; 7] = ["namespaces", "nodes", "secrets", "services", "pods", "endpointslices", "leases"];

pub async fn save(cluster: &Cluster) -> Result<Vec<Value>> {
    let crds = cluster.list("apiextensions.k8s.io/v1/customresourcedefinitions").await?;
    let custom = crds.iter().map(|crd| text(&crd["metadata"]["name"]));
    let kinds = BUILT_IN.into_iter().chain(custom).collect::<Vec<_>>().join(",");
    let listed = cluster.plane.kubectl(&["get", &kinds, "-A", "-o=json", "--show-managed-fields"], "").await?;

    let mut objects: Vec<Value> = serde_json::from_value(serde_json::from_str::<Value>(&listed)?["items"].take())?;
    objects.retain(|object| !is_the_api_servers_own(object));
    for object in &mut objects {
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    }
    Ok(objects)
}

fn is_the_api_servers_own(object: &Value) -> bool {
    let metadata = &object["metadata"];
    match text(&object["kind"]) {
        "Lease" => metadata["namespace"] != NAMESPACE,
        "Service" | "EndpointSlice" => metadata["name"] == "kubernetes",
        _ => false,
    }
}

/// The CRDs must be there already.
pub async fn restore(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let client = http_client();
    let url = format!("{}/v3/kv/put", cluster.plane.etcd_url());
    let mut uids_by_list = BTreeMap::<_, Vec<_>>::new();
    for object in objects {
        let key = BASE64_STANDARD.encode(etcd_key(object));
        let value = BASE64_STANDARD.encode(object.to_string());
        client.post(&url).json(&json!({"key": key, "value": value})).send().await?.error_for_status()?;
        uids_by_list.entry(list_path(object)).or_default().push(&object["metadata"]["uid"]);
    }

    for (path, uids) in uids_by_list {
        wait_for(&format!("the API server's cache of {path}"), async || {
            let cached = format!("{path}?resourceVersion=0");
            let list = cluster.request("GET", &cached, "application/json", &Value::Null).await?;
            let found: Vec<_> = items(&list["items"]).map(|item| &item["metadata"]["uid"]).collect();
            Ok(ensure!(uids.iter().all(|uid| found.contains(uid)), "it has {found:?}, not {uids:?}"))
        })
        .await?;
    }
    Ok(())
}

fn plural(object: &Value) -> String {
    let kind = text(&object["kind"]).to_lowercase();
    if kind.ends_with('s') { format!("{kind}es") } else { format!("{kind}s") }
}

fn list_path(object: &Value) -> String {
    match text(&object["apiVersion"]) {
        "v1" => format!("/api/v1/{}", plural(object)),
        version => format!("/apis/{version}/{}", plural(object)),
    }
}

fn etcd_key(object: &Value) -> String {
    let folder = match plural(object).as_str() {
        "nodes" => "minions".to_owned(),
        "services" => "services/specs".to_owned(),
        plural if BUILT_IN.contains(&plural) => plural.to_owned(),
        plural => format!("{}/{plural}", text(&object["apiVersion"]).split('/').next().unwrap()),
    };
    let name = text(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/registry/{folder}/{namespace}/{name}"),
        None => format!("/registry/{folder}/{name}"),
    }
}

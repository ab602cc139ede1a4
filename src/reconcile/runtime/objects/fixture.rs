//! A cache that unit tests fill by hand, so that a door can be asked without an API server.

use berth_actors::model::ObjectRef;
use berth_actors::runtime::View;
use serde_json::{Value, json};

use super::{Reader, Settings};
use crate::cluster::{Body, Change, Cluster, Object, Table};

#[derive(Default)]
pub struct Fixture {
    pub cluster: Cluster,
    view: View,
    settings: Settings,
}

impl Fixture {
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut fixture = Self::default();
        for object in objects {
            fixture.put(object);
        }
        fixture
    }

    pub fn put(&mut self, object: Value) -> Change {
        fn put<T: Body>(table: &mut Table<T>, object: &Value) -> Change {
            table.put(Object::parse(table.resource, &serde_json::value::to_raw_value(object).unwrap()).unwrap())
        }
        match object["kind"].as_str().unwrap() {
            "Pod" => put(&mut self.cluster.pods, &object),
            "Service" => put(&mut self.cluster.services, &object),
            "Node" => put(&mut self.cluster.nodes, &object),
            "EndpointSlice" => put(&mut self.cluster.slices, &object),
            "Namespace" => put(&mut self.cluster.namespaces, &object),
            "BalancerPool" => put(&mut self.cluster.pools, &object),
            "PortClaim" => put(&mut self.cluster.claims, &object),
            other => panic!("the fixture has no table for {other}"),
        }
    }

    pub fn reader<'a>(&'a self, subject: &'a ObjectRef) -> Reader<'a> {
        Reader::new(&self.cluster, &self.view, &self.settings, Some(subject))
    }
}

/// `name` is `NAMESPACE/NAME`.
pub fn metadata(name: &str, app: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    json!({"namespace": namespace, "name": name, "uid": format!("uid-{name}"), "labels": {"app": app}})
}

/// A ready pod.
pub fn pod(name: &str, app: &str) -> Value {
    let status = json!({"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"kind": "Pod", "metadata": metadata(name, app), "spec": {"nodeName": "n"}, "status": status})
}

/// A Service with port 80, labelled and selecting by `app`.
pub fn service(name: &str, app: &str) -> Value {
    let spec = json!({"type": "ClusterIP", "selector": {"app": app}, "ports": [{"port": 80, "targetPort": 8080}]});
    json!({"kind": "Service", "metadata": metadata(name, app), "spec": spec})
}

/// A pool that admits every namespace, with `fields` on top.
pub fn pool(name: &str, fields: Value) -> Value {
    let mut spec = json!({"driver": {"webhook": {"url": "http://127.0.0.1:1"}}, "namespaces": ["*"]});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"kind": "BalancerPool", "metadata": {"name": name}, "spec": spec})
}

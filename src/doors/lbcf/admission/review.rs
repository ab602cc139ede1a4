//! The answers to the API server's reviews.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_actors::model::{Attributes, ObjectRef};
use futures::future::try_join_all;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{defaults, doors};
use crate::cluster::{Body, Meta, Object, Resource};
use crate::doors::lbcf::objects::{BackendChoice, Bind, BindSpec, BoundBalancer, Driver, Group, LoadBalancer};
use crate::doors::lbcf::rules::{self, Verdict, require};
use crate::doors::lbcf::{Lbcf, hooks, names};
use crate::hooks::request::map;
use crate::reconcile::status::Env;

/// Less than the API server's patience, after which it would admit the object unchecked.
const DEADLINE: Duration = Duration::from_secs(28);

struct Review<'a> {
    env: &'a Env,
    door: &'a Lbcf,
    resource: &'static Resource,
    request: &'a Value,
    meta: Meta,
}

fn answer(review: &Value, mut response: Value) -> Json<Value> {
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

pub async fn mutate(State(env): State<Arc<Env>>, Json(body): Json<Value>) -> Json<Value> {
    let patch = Review::of(&env, &body["request"])
        .map(|review| defaults::patch(review.door, review.resource, &review.meta, &review.request["object"]));
    let Some(patch) = patch.filter(|patch| !patch.is_empty()) else { return answer(&body, json!({"allowed": true})) };
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    answer(&body, json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
}

pub async fn validate(State(env): State<Arc<Env>>, Json(body): Json<Value>) -> Json<Value> {
    let Some(review) = Review::of(&env, &body["request"]) else { return answer(&body, json!({"allowed": true})) };
    let verdict = tokio::time::timeout(DEADLINE, review.judge()).await;
    match verdict.unwrap_or_else(|_| Err(format!("the driver gave no answer in {DEADLINE:?}"))) {
        Ok(()) => answer(&body, json!({"allowed": true})),
        Err(message) => answer(&body, json!({"allowed": false, "status": {"code": 400, "message": message}})),
    }
}

fn parse<T: Body>(resource: &Resource, object: &Value) -> Result<T, String> {
    let parsed = to_raw_value(object).and_then(|raw| Object::<T>::parse(resource, &raw));
    parsed.map_err(|error| error.to_string())?.body.map_err(|problem| problem.message)
}

impl<'a> Review<'a> {
    fn of(env: &'a Env, request: &'a Value) -> Option<Self> {
        let door = doors(env).find(|door| request["resource"]["group"] == door.drivers.group)?;
        let resource = door.user_resources().find(|resource| request["resource"]["resource"] == resource.plural)?;
        let object = &request[if request["operation"] == "DELETE" { "oldObject" } else { "object" }];
        let name =
            resource.object(request["namespace"].as_str()?, object["metadata"]["name"].as_str().unwrap_or("new"));
        Some(Self { env, door, resource, request, meta: Meta::of_reply(&name, object) })
    }

    /// The object as it is to be, and as it was.
    fn versions<T: Body>(&self) -> Result<(T, Option<T>), String> {
        Ok((parse(self.resource, &self.request["object"])?, parse(self.resource, &self.request["oldObject"]).ok()))
    }

    /// Not from the cache, since one `kubectl apply` makes an object and the next that needs it.
    async fn read<T: Body>(&self, resource: &Resource, object: &ObjectRef) -> Result<Option<Object<T>>, String> {
        let raw = self.env.kube.get::<Box<RawValue>>(resource, object).await;
        let raw = raw.map_err(|error| format!("cannot read {object}: {error}"))?;
        raw.map(|raw| Object::parse(resource, &raw)).transpose().map_err(|error| error.to_string())
    }

    async fn find_driver(&self, namespace: &str, name: &str, is_new_use: bool) -> Result<Object<Driver>, String> {
        let object = self.door.driver_named(namespace, name);
        let found = self.read(self.door.drivers, &object).await?.ok_or_else(|| hooks::missing(&object))?;
        let is_leaving = found.meta.terminating || self.door.is_draining(&found.meta);
        require(!(is_new_use && is_leaving), format!("the driver {name} is draining")).map(|()| found)
    }

    async fn judge(&self) -> Verdict {
        let (door, resource, request) = (self.door, self.resource, self.request);
        if request["operation"] == "DELETE" {
            self.deletion()
        } else if self.meta.terminating || request["object"]["spec"] == request["oldObject"]["spec"] {
            Ok(())
        } else if resource == door.drivers {
            let (new, old) = self.versions::<Driver>()?;
            require(old.is_none_or(|old| old.spec.url == new.spec.url), "url cannot change")?;
            rules::driver(&self.meta, &new.spec, &door.args)
        } else if resource == door.balancers {
            self.balancer().await
        } else if resource == door.groups {
            self.group().await
        } else {
            self.bind().await
        }
    }

    fn deletion(&self) -> Verdict {
        let (door, meta) = (self.door, &self.meta);
        if self.resource != door.drivers {
            return require(!door.is_protected(meta), format!("remove the label {} first", door.key("do-not-delete")));
        }
        require(door.is_draining(meta), format!("label the driver {}=true first", door.key("driver-draining")))?;
        let balancers = self.env.shared.view.balancers();
        let mut live = balancers.iter().filter(|balancer| !balancer.gone);
        let user = live.find(|balancer| names::driver_of(&balancer.spec).as_ref() == Some(&meta.object));
        user.map_or(Ok(()), |user| Err(format!("the driver is still in use by {}", user.name)))
    }

    async fn ask(&self, driver: &Object<Driver>, hook: &'static str, mut fields: Value, change: Change<'_>) -> Verdict {
        let (key, old_key, refusal) = match hook {
            "validateBackend" => ("parameters", "OldParameters", "invalid Backend, msg"),
            _ => ("attributes", "oldAttributes", "invalid LoadBalancer"),
        };
        (fields[key], fields["dryRun"]) = (map(change.0), false.into());
        fields["operation"] = if change.1.is_some() { "Update" } else { "Create" }.into();
        if let Some(old) = change.1.filter(|old| !old.is_empty()) {
            fields[old_key] = json!(old);
        }
        let reply = hooks::call(self.door, self.env, driver, hook, &fields).await.map_err(|error| error.to_string())?;
        require(reply.get("succ") == Ok(true), format!("{refusal}: {}", reply.message()))
    }

    async fn balancer(&self) -> Verdict {
        let (LoadBalancer { spec, .. }, old) = self.versions::<LoadBalancer>()?;
        let (namespace, old) = (self.meta.namespace(), old.map(|old| old.spec));
        rules::balancer(&self.meta, &spec)?;
        let is_misplaced = self.door.is_new && old.is_none() && rules::home(namespace, self.meta.name()) != namespace;
        require(!is_misplaced, "a name that starts with lbcf- belongs in kube-system")?;
        let is_same = old.iter().all(|old| (&old.lb_driver, &old.lb_spec) == (&spec.lb_driver, &spec.lb_spec));
        require(is_same, "lbDriver and lbSpec cannot change")?;
        let driver = self.find_driver(namespace, &spec.lb_driver, old.is_none()).await?;
        let change = (&spec.attributes, old.as_ref().map(|old| &old.attributes));
        self.ask(&driver, "validateLoadBalancer", json!({"lbSpec": map(&spec.lb_spec)}), change).await
    }

    async fn group(&self) -> Verdict {
        let (Group { spec, .. }, old) = self.versions::<Group>()?;
        let (door, namespace, old) = (self.door, self.meta.namespace(), old.map(|old| old.spec));
        rules::group(&spec)?;
        check_selector(&spec.backends)?;
        spec.service.iter().try_for_each(|service| rules::selector(&service.node_selector))?;
        require(old.iter().all(|old| old.backend_type() == spec.backend_type()), "the type of backend cannot change")?;
        require(door.is_new || old.iter().all(|old| old.lb_name == spec.lb_name), "lbName cannot change")?;
        let is_optional =
            self.request["object"]["metadata"]["annotations"][door.key("validation-policy")] == "optional";
        for name in spec.balancers() {
            let mut found = self.read::<LoadBalancer>(door.balancers, &door.balancers.object(namespace, name)).await?;
            if found.is_none() {
                found = self.read(door.balancers, &door.balancers.object(rules::home(namespace, name), name)).await?;
            }
            let Some(Object { meta, body }) = found else {
                require(is_optional, format!("there is no LoadBalancer {name}"))?;
                continue;
            };
            let body = body.map_err(|problem| format!("LoadBalancer {name}: {}", problem.message))?;
            require(!meta.terminating, format!("LoadBalancer {name} is being deleted"))?;
            let is_in_scope = rules::is_in_scope(&meta, &body.spec, namespace);
            require(is_in_scope, format!("the scope of LoadBalancer {name} lacks {namespace}"))?;
            let driver = self.find_driver(meta.namespace(), &body.spec.lb_driver, old.is_none()).await?;
            let fields = json!({"backendType": spec.backend_type(), "lbInfo": map(&body.status.lb_info)});
            let change = (&*spec.backends.parameters, old.as_ref().map(|old| &*old.backends.parameters));
            self.ask(&driver, "validateBackend", fields, change).await?;
        }
        Ok(())
    }

    async fn bind(&self) -> Verdict {
        let (Bind { spec, .. }, old) = self.versions::<Bind>()?;
        rules::bind(&spec)?;
        check_selector(&spec.backends)?;
        // All at once, as LBCF does: in turn, a few slow answers would outlast the review.
        let old = old.as_ref().map(|old| &old.spec);
        let reviews: Vec<_> = spec.load_balancers.iter().map(|new| self.bound_balancer(new, &spec, old)).collect();
        try_join_all(reviews).await.map(drop)
    }

    async fn bound_balancer(&self, new: &BoundBalancer, bind: &BindSpec, old_bind: Option<&BindSpec>) -> Verdict {
        let before = old_bind.and_then(|old| old.load_balancers.iter().find(|old| old.name == new.name));
        let is_same = before.is_none_or(|old| (&old.driver, &old.spec) == (&new.driver, &new.spec));
        require(is_same, format!("the driver and spec of {} cannot change; give it a new name", new.name))?;
        let driver = self.find_driver(self.meta.namespace(), &new.driver, before.is_none()).await?;
        let attributes = (&new.attributes, before.map(|old| &old.attributes));
        let parameters = (&*bind.backends.parameters, before.and(old_bind).map(|old| &*old.backends.parameters));
        let (balancer, backend) = tokio::join!(
            self.ask(&driver, "validateLoadBalancer", json!({"lbSpec": new.spec}), attributes),
            self.ask(&driver, "validateBackend", json!({"backendType": "Pod", "lbInfo": new.spec}), parameters),
        );
        balancer.and(backend)
    }
}

fn check_selector(spec: &BackendChoice) -> Verdict {
    spec.pods.iter().flat_map(|pods| &pods.by_label).try_for_each(|by| rules::selector(&by.selector))
}

/// Attributes or parameters, and what they were if this is an update.
type Change<'a> = (&'a Attributes, Option<&'a Attributes>);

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

use super::defaults;
use crate::cluster::{Body, Meta, Object, Resource};
use crate::doors::lbcf::objects::{BackendChoice, Bind, BindSpec, BoundBalancer, Driver, Group, LoadBalancer};
use crate::doors::lbcf::rules::{self, Verdict, require};
use crate::doors::lbcf::served::Lbcf;
use crate::doors::lbcf::{hooks, names};
use crate::hooks::request::map;
use crate::reconcile::status::Env;

/// Less than the API server's patience, after which it would admit the object unchecked.
const DEADLINE: Duration = Duration::from_secs(28);

pub struct Reviewer {
    pub env: Arc<Env>,
    /// The API groups that are served.
    pub groups: Vec<Arc<Lbcf>>,
}

struct Review<'a> {
    env: &'a Env,
    lbcf: &'a Lbcf,
    resource: &'static Resource,
    request: &'a Value,
    meta: Meta,
}

fn answer(review: &Value, mut response: Value) -> Json<Value> {
    response["uid"] = review["request"]["uid"].clone();
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

pub async fn mutate(State(reviewer): State<Arc<Reviewer>>, Json(body): Json<Value>) -> Json<Value> {
    let patch = Review::of(&reviewer, &body["request"])
        .map(|review| defaults::patch(review.lbcf, review.resource, &review.meta, review.request));
    let Some(patch) = patch.filter(|patch| !patch.is_empty()) else { return answer(&body, json!({"allowed": true})) };
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    answer(&body, json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
}

pub async fn validate(State(reviewer): State<Arc<Reviewer>>, Json(body): Json<Value>) -> Json<Value> {
    let Some(review) = Review::of(&reviewer, &body["request"]) else { return answer(&body, json!({"allowed": true})) };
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
    fn of(Reviewer { env, groups }: &'a Reviewer, request: &'a Value) -> Option<Self> {
        let lbcf = groups.iter().find(|lbcf| request["resource"]["group"] == lbcf.drivers.group)?;
        let resource = lbcf.user_resources().find(|resource| request["resource"]["resource"] == resource.plural)?;
        let object = &request[if request["operation"] == "DELETE" { "oldObject" } else { "object" }];
        let name =
            resource.object(request["namespace"].as_str()?, object["metadata"]["name"].as_str().unwrap_or("new"));
        Some(Self { env, lbcf, resource, request, meta: Meta::of_reply(&name, object) })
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
        let object = self.lbcf.driver_named(namespace, name);
        let found = self.read(self.lbcf.drivers, &object).await?.ok_or_else(|| hooks::missing(&object))?;
        let is_leaving = found.meta.terminating || self.lbcf.is_draining(&found.meta);
        require(!(is_new_use && is_leaving), format!("the driver {name} is draining"))?;
        Ok(found)
    }

    async fn judge(&self) -> Verdict {
        let Self { lbcf, resource, request, .. } = *self;
        if request["operation"] == "DELETE" {
            self.deletion()
        } else if self.meta.terminating || request["object"]["spec"] == request["oldObject"]["spec"] {
            Ok(())
        } else if resource == lbcf.drivers {
            let (new, old) = self.versions::<Driver>()?;
            require(old.is_none_or(|old| old.spec.url == new.spec.url), "url cannot change")?;
            rules::driver(&self.meta, &new.spec, &lbcf.args)
        } else if resource == lbcf.balancers {
            self.balancer().await
        } else if resource == lbcf.groups {
            self.group().await
        } else {
            self.bind().await
        }
    }

    fn deletion(&self) -> Verdict {
        let Self { lbcf, meta, .. } = self;
        if self.resource != lbcf.drivers {
            return require(!lbcf.is_protected(meta), format!("remove the label {} first", lbcf.key("do-not-delete")));
        }
        require(lbcf.is_draining(meta), format!("label the driver {}=true first", lbcf.key("driver-draining")))?;
        let balancers = self.env.shared.view.balancers();
        let mut live = balancers.iter().filter(|balancer| !balancer.gone);
        let user = live.find(|balancer| names::driver_of(&balancer.spec).as_ref() == Some(&meta.object));
        user.map_or(Ok(()), |user| Err(format!("the driver is still in use by {}", user.name)))
    }

    async fn validate_balancer(&self, driver: &Object<Driver>, mut fields: Value, attributes: Change<'_>) -> Verdict {
        attributes.add_to(&mut fields, "attributes", "oldAttributes");
        let reply = hooks::consult(self.lbcf, self.env, driver, "validateLoadBalancer", &fields).await?;
        require(reply.get("succ") == Ok(true), format!("invalid LoadBalancer: {}", reply.message()))
    }

    async fn validate_backend(&self, driver: &Object<Driver>, mut fields: Value, parameters: Change<'_>) -> Verdict {
        parameters.add_to(&mut fields, "parameters", "OldParameters");
        let reply = hooks::consult(self.lbcf, self.env, driver, "validateBackend", &fields).await?;
        require(reply.get("succ") == Ok(true), format!("invalid Backend, msg: {}", reply.message()))
    }

    async fn balancer(&self) -> Verdict {
        let (LoadBalancer { spec, .. }, old) = self.versions::<LoadBalancer>()?;
        let old = old.map(|old| old.spec);
        let namespace = self.meta.namespace();
        rules::balancer(&self.meta, &spec)?;
        let is_misplaced = self.lbcf.is_new && old.is_none() && rules::home(namespace, self.meta.name()) != namespace;
        require(!is_misplaced, "a name that starts with lbcf- belongs in kube-system")?;
        let is_same = old.iter().all(|old| (&old.lb_driver, &old.lb_spec) == (&spec.lb_driver, &spec.lb_spec));
        require(is_same, "lbDriver and lbSpec cannot change")?;
        let driver = self.find_driver(namespace, &spec.lb_driver, old.is_none()).await?;
        let change = Change { new: &spec.attributes, old: old.as_ref().map(|old| &old.attributes) };
        self.validate_balancer(&driver, json!({"lbSpec": map(&spec.lb_spec)}), change).await
    }

    async fn group(&self) -> Verdict {
        let (Group { spec, .. }, old) = self.versions::<Group>()?;
        let old = old.map(|old| old.spec);
        let lbcf = self.lbcf;
        let namespace = self.meta.namespace();
        rules::group(&spec)?;
        check_selector(&spec.backends)?;
        spec.service.iter().try_for_each(|service| rules::selector(&service.node_selector))?;
        require(old.iter().all(|old| old.backend_type() == spec.backend_type()), "the type of backend cannot change")?;
        require(lbcf.is_new || old.iter().all(|old| old.lb_name == spec.lb_name), "lbName cannot change")?;
        let is_optional =
            self.request["object"]["metadata"]["annotations"][lbcf.key("validation-policy")] == "optional";
        for name in spec.balancers() {
            let mut found = self.read::<LoadBalancer>(lbcf.balancers, &lbcf.balancers.object(namespace, name)).await?;
            if found.is_none() {
                found = self.read(lbcf.balancers, &lbcf.balancers.object(rules::home(namespace, name), name)).await?;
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
            let change =
                Change { new: &spec.backends.parameters, old: old.as_ref().map(|old| &*old.backends.parameters) };
            self.validate_backend(&driver, fields, change).await?;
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
        try_join_all(reviews).await?;
        Ok(())
    }

    async fn bound_balancer(&self, new: &BoundBalancer, bind: &BindSpec, old_bind: Option<&BindSpec>) -> Verdict {
        let before = old_bind.and_then(|old| old.load_balancers.iter().find(|old| old.name == new.name));
        let is_same = before.is_none_or(|old| (&old.driver, &old.spec) == (&new.driver, &new.spec));
        require(is_same, format!("the driver and spec of {} cannot change; give it a new name", new.name))?;
        let driver = self.find_driver(self.meta.namespace(), &new.driver, before.is_none()).await?;
        let attributes = Change { new: &new.attributes, old: before.map(|old| &old.attributes) };
        let old_parameters = before.and(old_bind).map(|old| &*old.backends.parameters);
        let parameters = Change { new: &bind.backends.parameters, old: old_parameters };
        let (balancer, backend) = tokio::join!(
            self.validate_balancer(&driver, json!({"lbSpec": new.spec}), attributes),
            self.validate_backend(&driver, json!({"backendType": "Pod", "lbInfo": new.spec}), parameters),
        );
        balancer.and(backend)
    }
}

fn check_selector(spec: &BackendChoice) -> Verdict {
    spec.pods.iter().flat_map(|pods| &pods.by_label).try_for_each(|by| rules::selector(&by.selector))
}

/// Attributes or parameters.
struct Change<'a> {
    new: &'a Attributes,
    /// `None` unless this is an update.
    old: Option<&'a Attributes>,
}

impl Change<'_> {
    /// Completes the request to a validating hook.
    fn add_to(&self, fields: &mut Value, key: &str, old_key: &str) {
        fields[key] = map(self.new);
        fields["dryRun"] = false.into();
        fields["operation"] = if self.old.is_some() { "Update" } else { "Create" }.into();
        if let Some(old) = self.old.filter(|old| !old.is_empty()) {
            fields[old_key] = json!(old);
        }
    }
}

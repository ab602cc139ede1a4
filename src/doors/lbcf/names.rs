//! LBCF's labels, finalizers and record names, and what its objects are called in the log.

use berth_actors::model::balancer::{BackendKey, Spec};
use berth_actors::model::{Name, ObjectRef, Protocol, Target};
use md5::{Digest, Md5};

use super::api_group::BINDS;
use super::objects::GroupSpec;
use super::rules;
use super::served::Lbcf;
use crate::capabilities::Reference;
use crate::capabilities::lbcf::short_name;
use crate::cluster::{Labels, Meta, shortened};

/// Stands before a record's name, for the UID of a pod that was gone when the record was adopted.
pub const LOST_POD: &str = "record:";

pub fn bound(bind: &ObjectRef, balancer: &str) -> Name {
    format!("{bind}/{balancer}").into()
}

pub fn label_value(name: &str) -> String {
    shortened(name.to_owned(), 63)
}

pub fn driver_of(spec: &Spec) -> Option<ObjectRef> {
    match Reference::parse(&spec.driver).ok()? {
        Reference::Object { object } => Some(object),
        Reference::Pool { .. } => None,
    }
}

/// `spelling` is the protocol as a Bind has it.
pub fn record_name(balancer: &str, BackendKey { claim, target }: &BackendKey, spelling: &str) -> String {
    let balancer = short_name(balancer);
    let owner = claim.name();
    let text = match &**target {
        Target::Pod { uid, .. } if uid.starts_with(LOST_POD) => return uid[LOST_POD.len()..].to_owned(),
        Target::Pod { pod, ip, port, .. } if claim.kind() == BINDS.id => {
            format!("{owner}-{balancer}-{}-{ip}-{spelling}-{port}", pod.name())
        }
        Target::Pod { uid, port, protocol, .. } => format!("{balancer}_{owner}_{uid}_{port}_{protocol}"),
        Target::Node { node, service, port, protocol, .. } => {
            format!("{balancer}_{owner}_{}_{port}_{protocol}_{node}", service.name())
        }
        address => format!("{balancer}_{owner}_{address}"),
    };
    hex::encode(Md5::digest(text))
}

impl Lbcf {
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.drivers.group)
    }

    pub(super) fn balancer_finalizer(&self) -> String {
        self.key("delete-load-loadbalancer")
    }

    pub(super) fn record_finalizer(&self) -> String {
        self.key("deregister-backend")
    }

    pub(super) fn is_protected(&self, meta: &Meta) -> bool {
        meta.label(&self.key("do-not-delete")).is_some()
    }

    pub(super) fn is_draining(&self, driver: &Meta) -> bool {
        driver.label(&self.key("driver-draining")).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Whether a user took the record's finalizer off, which says to leave its backend alone.
    pub(super) fn is_forced(&self, record: &ObjectRef, found: Option<&Meta>) -> bool {
        match found {
            Some(meta) => !meta.has_finalizer(&self.record_finalizer()),
            None => self.memory.written.contains(record),
        }
    }

    /// A record's group or Bind. A label may hold a shortened name, so the reference goes first.
    pub(super) fn owner_of(&self, record: &Meta) -> Option<ObjectRef> {
        let labelled = [(self.groups, "backend-group"), (&BINDS, "bind")];
        let (resource, name) =
            labelled.into_iter().find_map(|(resource, label)| Some((resource, record.label(&self.key(label))?)))?;
        Some(resource.object(record.namespace(), record.owner.as_ref().map_or(name, |owner| &owner.name)))
    }

    pub(super) fn driver_named(&self, namespace: &str, name: &str) -> ObjectRef {
        self.drivers.object(rules::home(namespace, name), name)
    }

    /// The LoadBalancer or Bind of a balancer, if it is of this API group.
    pub(super) fn object_of(&self, balancer: &str) -> Option<ObjectRef> {
        match balancer.split_once('/')?.0 {
            kind if kind == self.balancers.id => ObjectRef::parse(balancer),
            kind if kind == BINDS.id && self.is_new => ObjectRef::parse(balancer.rsplit_once('/')?.0),
            _ => None,
        }
    }

    pub(super) fn spelling(&self, key: &BackendKey) -> Option<String> {
        let Target::Pod { port, protocol, .. } = &*key.target else { return None };
        self.memory.spellings.lock().get(&key.claim)?.get(&(*port, *protocol)).cloned()
    }

    pub(super) fn record_of(&self, balancer: &str, key: &BackendKey) -> ObjectRef {
        let named = |spelling: &str| self.records.object(key.claim.namespace(), &record_name(balancer, key, spelling));
        match (self.spelling(key), &*key.target) {
            (Some(spelling), _) => named(&spelling),
            // The Bind lost this port while Berth was down, so only what was written can tell.
            (None, Target::Pod { protocol, .. }) if key.claim.kind() == BINDS.id => {
                let spellings = if *protocol == Protocol::Udp { ["udp", "UDP"] } else { ["tcp", "TCP"] };
                let [lower, upper] = spellings.map(named);
                if self.memory.written.contains(&upper) { upper } else { lower }
            }
            _ => named(""),
        }
    }

    /// A group's labels, with those that name its balancers brought up to date.
    pub(super) fn group_labels(&self, present: &Labels, spec: &GroupSpec) -> Labels {
        let prefix = format!("name.lb.{}", self.key(""));
        let names = spec.balancers();
        let mut labels = present.clone();
        labels.retain(|key, _| !key.starts_with(&prefix));
        // A name that no object can have would make a label that the API server refuses.
        let is_name = |name: &&&str| {
            name.trim_matches(['.', '-']) == **name
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        };
        labels.extend(names.first().filter(is_name).map(|first| (self.key("lb-name"), label_value(first))));
        if self.is_new {
            labels
                .extend(names.iter().filter(is_name).map(|name| (prefix.clone() + &label_value(name), "True".into())));
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_named_as_lbcf_names_them() {
        let node = "10.0.3.3".into();
        let service = ObjectRef::new("service", "a", "svc-test");
        let target = Target::Node { node, ip: "".into(), service, port: 80, node_port: 30080, protocol: Protocol::Tcp };
        let key =
            BackendKey { claim: ObjectRef::new("backendgroup", "a", "web-svc-backend-group"), target: target.into() };
        assert_eq!(record_name("loadbalancer/a/test-clb-load-balancer", &key, ""), "dea99df137c5b3d94d5e858a7c3ca778");

        let pod = ObjectRef::new("pod", "a", "game-0");
        let ip = "127.0.8.10".into();
        let target = Target::Pod { pod, uid: "1".into(), ip, port: 7777, protocol: Protocol::Udp };
        let key = BackendKey { claim: BINDS.object("a", "game"), target: target.into() };
        assert_eq!(record_name("bind/a/game/edge", &key, "udp"), "965dfa14e5f45f6562e75eb772fbd512");
    }
}

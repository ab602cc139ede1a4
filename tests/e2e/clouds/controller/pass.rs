//! What the passes of all controllers are made of.

use super::super::stand_in::{Account, Instance, Listener};
use super::{Kind, Memory};
use crate::support::{Value, json};

/// A pass that fails is repeated, and says why only in an Event.
pub type Outcome<T = ()> = Result<T, &'static str>;

pub struct Pass<'a> {
    pub kind: Kind,
    pub service: Value,
    pub account: &'a mut Account,
    pub memory: &'a mut Memory,
}

#[derive(Clone)]
pub struct Port {
    pub protocol: String,
    pub number: u16,
    pub node_port: u64,
}

impl Port {
    pub fn is(&self, listener: &Listener) -> bool {
        listener.protocol == self.protocol && listener.port == self.number
    }
}

/// The Service whose pods are behind a listener. Only tests know this; a controller goes by its own marks.
pub fn owner_of(listener: &Listener) -> &str {
    listener.settings["service"].as_str().unwrap_or("nobody")
}

impl Pass<'_> {
    pub fn meta(&self, field: &str) -> String {
        self.service["metadata"][field].as_str().unwrap().to_owned()
    }

    pub fn annotation(&self, key: &str) -> Option<String> {
        self.service["metadata"]["annotations"][key].as_str().map(str::to_owned)
    }

    pub fn is_load_balancer(&self) -> bool {
        self.service["spec"]["type"] == "LoadBalancer"
    }

    pub fn is_terminating(&self) -> bool {
        !self.service["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn ports(&self) -> Vec<Port> {
        let port = |port: &Value| Port {
            protocol: port["protocol"].as_str().unwrap().into(),
            number: port["port"].as_u64().unwrap() as u16,
            node_port: port["nodePort"].as_u64().unwrap(),
        };
        self.service["spec"]["ports"].as_array().unwrap().iter().map(port).collect()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.service["metadata"]["finalizers"].as_array().is_some_and(|all| all.contains(&name.into()))
    }

    pub fn set_finalizer(&mut self, name: &str, is_wanted: bool) {
        if self.has_finalizer(name) != is_wanted {
            let finalizers = &mut self.service["metadata"]["finalizers"];
            let others = finalizers.as_array().into_iter().flatten().filter(|other| *other != name).cloned();
            *finalizers = others.chain(is_wanted.then(|| name.into())).collect();
        }
    }

    pub fn shown_address(&self) -> Option<&str> {
        self.service["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()
    }

    pub fn show_address(&mut self, id: &str) {
        let address = self.account.instance(id).address.clone();
        if self.shown_address() != Some(&address) {
            self.service["status"] = json!({"loadBalancer": {"ingress": [{"ip": address}]}});
        }
    }

    pub fn named_id(&self) -> Option<String> {
        self.annotation(self.kind.id_annotation())
    }

    /// The instance that the Service names, or else the one that was bought for it.
    pub fn find(&self) -> Option<String> {
        let (named, own_name) = (self.named_id(), format!("a{}", self.meta("uid")));
        let is_it = |it: &&Instance| named.as_ref().map_or(it.name == own_name, |id| it.id == *id);
        self.account.instances.iter().find(is_it).map(|instance| instance.id.clone())
    }

    pub fn find_or_buy(&mut self) -> Outcome<String> {
        match self.find() {
            Some(id) => Ok(id),
            None if self.named_id().is_some() => Err("there is no such instance"),
            None => Ok(self.account.add_instance(&format!("a{}", self.meta("uid"))).id.clone()),
        }
    }

    pub fn delete_instance(&mut self, id: &str) {
        self.delete_listeners(id, |_| true);
        self.account.instances.retain(|instance| instance.id != id);
    }

    /// Makes the port's listener, or takes over the one that is there.
    pub fn put_listener(&mut self, id: &str, port: &Port, mark: String) {
        let found = self.account.instance(id).listeners.iter().find(|listener| port.is(listener)).cloned();
        match found {
            Some(found) => self.note_harm("took over", &found),
            None => {
                let group = format!("pool-{}", self.account.add_listener(id, &port.protocol, port.number).id);
                self.account.backend_groups.insert(group);
            }
        }
        let settings = json!({"service": self.meta("name"), "nodePort": port.node_port});
        let listener = self.account.instance(id).listeners.iter_mut().find(|listener| port.is(listener)).unwrap();
        (listener.name, listener.settings) = (mark, settings);
    }

    pub fn delete_listeners(&mut self, id: &str, is_doomed: impl Fn(&Listener) -> bool) {
        let doomed: Vec<_> = self.account.instance(id).listeners.extract_if(.., |it| is_doomed(it)).collect();
        for listener in doomed {
            self.note_harm("deleted", &listener);
            self.account.backend_groups.remove(&format!("pool-{}", listener.id));
        }
    }

    fn note_harm(&mut self, deed: &str, listener: &Listener) {
        let (name, owner) = (self.meta("name"), owner_of(listener));
        if owner != name {
            self.memory.harm.push(format!("{name} {deed} port {} of {owner}", listener.port));
        }
    }
}

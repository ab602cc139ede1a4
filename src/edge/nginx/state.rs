//! What the driver holds, and the rules by which it changes. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::place::{Place, Protocol, Socket};
use super::settings::Settings;
use super::tls::Tls;
use crate::hooks::server::{Map, Tenant};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The addresses that were handed out as balancers. Any other can hold listeners too.
    pub balancers: BTreeMap<IpAddr, Creation>,
    /// Oldest first.
    pub listeners: Vec<Listener>,
    /// Sockets that were lost while nginx or the relay was down. They are left out until they can be bound.
    pub unbound: BTreeSet<Socket>,
}

/// Who created something, and under which idempotency key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Creation {
    pub tenant: Tenant,
    pub record_id: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub id: String,
    pub creation: Creation,
    pub place: Place,
    pub settings: Settings,
    /// Each backend's weight.
    pub backends: BTreeMap<SocketAddr, u32>,
}

/// A listener as a request names it. With an id, it is never a later listener in the same place.
pub struct ListenerRef {
    pub tenant: Tenant,
    pub place: Place,
    pub id: Option<String>,
}

pub enum Change {
    /// Takes the first free address among the candidates.
    CreateBalancer(Creation, Vec<IpAddr>),
    DeleteBalancer(Tenant, IpAddr),
    CreateListener(Listener),
    Configure(ListenerRef, Settings),
    /// It does nothing unless the listener still has `old`, so it undoes no call.
    Renew {
        listener: ListenerRef,
        old: Tls,
        new: Tls,
    },
    DeleteListener(ListenerRef),
    SetBackend(ListenerRef, SocketAddr, u32),
    RemoveBackend(ListenerRef, SocketAddr),
}

pub struct Applied {
    pub changed: bool,
    /// Empty unless the change is a creation.
    pub lb_info: Map,
}

impl Change {
    /// Where the listener is that the change is about.
    pub fn place(&self) -> Option<&Place> {
        match self {
            Self::CreateBalancer(..) | Self::DeleteBalancer(..) => None,
            Self::CreateListener(listener) => Some(&listener.place),
            Self::Configure(listener, _)
            | Self::Renew { listener, .. }
            | Self::DeleteListener(listener)
            | Self::SetBackend(listener, ..)
            | Self::RemoveBackend(listener, _) => Some(&listener.place),
        }
    }

    pub fn socket(&self) -> Option<Socket> {
        self.place().map(Place::socket)
    }

    pub fn is_removal(&self) -> bool {
        matches!(self, Self::DeleteBalancer(..) | Self::DeleteListener(_) | Self::RemoveBackend(..))
    }
}

impl State {
    /// Applies `change` whole, or fails and changes nothing. A repeat changes nothing.
    pub fn apply(&mut self, change: &Change) -> Result<Applied> {
        let changed = match change {
            Change::CreateBalancer(creation, candidates) => {
                return self.create_balancer(creation, candidates);
            }
            Change::CreateListener(listener) => return self.create_listener(listener),
            Change::DeleteBalancer(tenant, address) => self.delete_balancer(tenant, *address)?,
            Change::Configure(listener, settings) => self.configure(self.require(listener)?, settings),
            Change::Renew { listener, old, new } => self.renew(listener, old, new)?,
            Change::DeleteListener(listener) => self.delete_listener(listener)?,
            Change::SetBackend(listener, backend, weight) => self.set_backend(listener, *backend, *weight)?,
            Change::RemoveBackend(listener, backend) => self.remove_backend(listener, backend)?,
        };
        Ok(Applied { changed, lb_info: Map::new() })
    }

    pub fn listeners_on(&self, balancer: IpAddr) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(move |listener| listener.place.address.ip() == balancer)
    }

    /// All but those for UDP, which the relay serves.
    pub fn nginx_listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(|listener| listener.place.protocol != Protocol::Udp)
    }

    pub fn listener_at(&self, place: &Place) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.place.coincides(place))
    }

    pub fn sockets(&self) -> BTreeSet<Socket> {
        self.listeners.iter().map(|listener| listener.place.socket()).collect()
    }

    fn create_balancer(&mut self, creation: &Creation, candidates: &[IpAddr]) -> Result<Applied> {
        if let Some((&address, _)) = self.balancers.iter().find(|(_, held)| *held == creation) {
            return Ok(Applied { changed: false, lb_info: balancer_info(address) });
        }
        let is_free =
            |address: &IpAddr| !self.balancers.contains_key(address) && self.listeners_on(*address).next().is_none();
        let address = candidates.iter().copied().find(is_free).with_context(|| match candidates {
            [only] => format!("no free address: {only} is in use"),
            all => format!("no free address: all {} are in use", all.len()),
        })?;
        self.balancers.insert(address, creation.clone());
        Ok(Applied { changed: true, lb_info: balancer_info(address) })
    }

    fn delete_balancer(&mut self, tenant: &Tenant, address: IpAddr) -> Result<bool> {
        let is_foreign = self.balancers.get(&address).is_some_and(|held| held.tenant != *tenant);
        ensure!(!is_foreign, "balancer {address} belongs to another caller");
        let listeners = self.listeners_on(address).count();
        ensure!(listeners == 0, "balancer {address} still has listeners ({listeners})");
        Ok(self.balancers.remove(&address).is_some())
    }

    fn create_listener(&mut self, new: &Listener) -> Result<Applied> {
        if let Some(index) = self.listeners.iter().position(|old| old.creation == new.creation) {
            let old = &self.listeners[index];
            ensure!(old.place.coincides(&new.place), "this recordID already made {}", old.place);
            let lb_info = old.lb_info();
            return Ok(Applied { changed: self.configure(index, &new.settings), lb_info });
        }
        let balancer = new.place.address.ip();
        if let Some(held) = self.balancers.get(&balancer) {
            // Owners that share a token may share a balancer, as they would a cloud account.
            let is_own = held.tenant.caller == new.creation.tenant.caller;
            ensure!(is_own, "balancer {balancer} belongs to another caller");
        }
        self.listeners.iter().try_for_each(|old| old.check_neighbour(new))?;
        self.listeners.push(new.clone());
        self.configure(self.listeners.len() - 1, &new.settings);
        Ok(Applied { changed: true, lb_info: new.lb_info() })
    }

    fn delete_listener(&mut self, listener: &ListenerRef) -> Result<bool> {
        let Some(index) = self.find(listener)? else { return Ok(false) };
        self.listeners.remove(index);
        Ok(true)
    }

    fn set_backend(&mut self, listener: &ListenerRef, backend: SocketAddr, weight: u32) -> Result<bool> {
        let index = self.require(listener)?;
        ensure!(backend != listener.place.address, "a listener cannot be its own backend");
        let old_weight = self.listeners[index].backends.insert(backend, weight);
        Ok(old_weight != Some(weight))
    }

    fn remove_backend(&mut self, listener: &ListenerRef, backend: &SocketAddr) -> Result<bool> {
        let Some(index) = self.find(listener)? else { return Ok(false) };
        Ok(self.listeners[index].backends.remove(backend).is_some())
    }

    fn renew(&mut self, listener: &ListenerRef, old: &Tls, new: &Tls) -> Result<bool> {
        let Some(index) = self.find(listener)? else { return Ok(false) };
        let settings = self.listeners[index].settings.clone();
        if settings.tls.as_ref() != Some(old) {
            return Ok(false);
        }
        Ok(self.configure(index, &Settings { tls: Some(new.clone()), ..settings }))
    }

    fn configure(&mut self, index: usize, settings: &Settings) -> bool {
        let listener = &mut self.listeners[index];
        let changed = listener.settings != *settings;
        listener.settings = settings.clone();

        // The handshake comes before the path, so a host's rules have one certificate and one CA.
        let Some(new) = &settings.tls else { return changed };
        let place = listener.place.clone();
        let rules = self.listeners.iter_mut().filter(|rule| rule.place.shares_host(&place));
        for tls in rules.filter_map(|rule| rule.settings.tls.as_mut()) {
            tls.identity = new.identity.clone();
            tls.identity_id = new.identity_id.clone();
            if let (Some(ca), Some(new_ca)) = (&mut tls.client_ca, &new.client_ca) {
                *ca = new_ca.clone();
                tls.client_ca_id = new.client_ca_id.clone();
            }
        }
        changed
    }

    fn find(&self, wanted: &ListenerRef) -> Result<Option<usize>> {
        let index = self.listeners.iter().position(|listener| {
            listener.place.coincides(&wanted.place) && wanted.id.as_ref().is_none_or(|id| *id == listener.id)
        });
        let is_foreign = index.is_some_and(|i| self.listeners[i].creation.tenant != wanted.tenant);
        ensure!(!is_foreign, "listener {} belongs to another caller", wanted.place);
        Ok(index)
    }

    fn require(&self, wanted: &ListenerRef) -> Result<usize> {
        self.find(wanted)?.with_context(|| format!("listener {} does not exist", wanted.place))
    }
}

impl Listener {
    pub fn lb_info(&self) -> Map {
        let place = &self.place;
        let mut info = balancer_info(place.address.ip());
        let mut add = |key: &str, value: &str| info.insert(key.to_owned(), value.to_owned());
        add("listenerID", &self.id);
        add("listenerPort", &place.address.port().to_string());
        add("listenerProtocol", place.protocol.into());
        if let Some(domain) = &place.domain {
            add("domain", domain.as_str());
        }
        if place.url.is_some() {
            add("url", place.path());
        }
        info
    }

    fn check_neighbour(&self, new: &Self) -> Result<()> {
        let held = &self.place;
        let wanted = &new.place;
        if held.socket() != wanted.socket() {
            return Ok(());
        }
        if self.creation.tenant != new.creation.tenant {
            bail!("{wanted} conflicts with {held}, which belongs to another caller");
        }
        if held.protocol != wanted.protocol || held.coincides(wanted) {
            bail!("{wanted} conflicts with {held}, made by recordID {}", self.creation.record_id);
        }
        let client_ca = |rule: &Self| rule.settings.tls.clone()?.client_ca;
        let other_ca = client_ca(self).zip(client_ca(new)).is_some_and(|(old, new)| old != new);
        ensure!(
            !(other_ca && held.shares_host(wanted)),
            "{wanted} conflicts with {held}, which trusts another client CA"
        );
        Ok(())
    }
}

fn balancer_info(address: IpAddr) -> Map {
    ["id", "address"].map(|key| (key.to_owned(), address.to_string())).into()
}

//! Turns each hook's request into a typed change.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use strum::IntoEnumIterator;
use uuid::Uuid;

use super::Args;
use super::host_ports::HostPorts;
use super::job::EngineHandle;
use super::place::{Place, Protocol, Socket, field};
use super::settings::{Settings, backend_address, weight};
use super::state::{Change, Creation, Listener, ListenerRef};
use crate::hooks::server::{Driver, ListedListener, Listing, Map, Outcome, Ownership, Request, ReservedPorts, Tenant};

const MAX_ID_BYTES: usize = 512;

pub struct Hooks {
    engine: EngineHandle,
    addresses: Vec<IpAddr>,
    certificate_dir: Option<PathBuf>,
    host_ports: HostPorts,
}

impl Hooks {
    pub fn new(engine: EngineHandle, args: Args, host_ports: HostPorts) -> Self {
        Self { engine, addresses: args.addresses, certificate_dir: args.certificate_dir, host_ports }
    }

    /// The balancer that `map` names, or else the driver's only one.
    fn balancer(&self, map: &Map) -> Result<IpAddr> {
        match (named_address(map)?, &self.addresses[..]) {
            (Some(address), known) => {
                ensure!(known.contains(&address), "unknown balancer {address}");
                Ok(address)
            }
            (None, [only]) => Ok(*only),
            (None, _) => bail!("name a balancer with id, address or loadBalancerID"),
        }
    }

    fn candidates(&self, spec: &Map) -> Result<Vec<IpAddr>> {
        Ok(match named_address(spec)? {
            Some(_) => vec![self.balancer(spec)?],
            None => self.addresses.clone(),
        })
    }

    fn place(&self, map: &Map) -> Result<Place> {
        Place::parse(self.balancer(map)?, map)
    }

    fn listener(&self, request: &Request) -> Result<ListenerRef> {
        let info = &request.lb_info;
        ensure!(Place::is_named_by(info), "lbInfo names no listener");
        let id = field(info, "listenerID").map(str::to_owned);
        Ok(ListenerRef { tenant: request.tenant(), place: self.place(info)?, id })
    }

    fn parse_settings(&self, place: &Place, request: &Request) -> Result<Settings> {
        Settings::parse(place.protocol, &request.attributes, self.certificate_dir.as_deref())
    }

    /// Whether `info` can name nothing here. LBCF deletes even what it never finished creating.
    fn is_gone(&self, info: &Map) -> Result<bool> {
        Ok(match named_address(info)? {
            Some(address) => !self.addresses.contains(&address),
            None => !Place::is_named_by(info),
        })
    }

    async fn submit(&self, request: &Request, change: Change) -> Outcome<()> {
        self.engine.submit(change, request.dry_run).await?;
        Ok(())
    }
}

impl Driver for Hooks {
    async fn validate_load_balancer(&self, request: &Request) -> Outcome<()> {
        if Place::is_named_by(&request.lb_spec) {
            self.parse_settings(&self.place(&request.lb_spec)?, request)?;
        } else {
            self.candidates(&request.lb_spec)?;
        }
        Ok(())
    }

    async fn create_load_balancer(&self, request: &Request) -> Outcome<Map> {
        let creation = creation(request)?;
        let change = if Place::is_named_by(&request.lb_spec) {
            let place = self.place(&request.lb_spec)?;
            Change::CreateListener(Listener {
                id: Uuid::new_v4().to_string(),
                creation,
                settings: self.parse_settings(&place, request)?,
                place,
                backends: BTreeMap::new(),
            })
        } else {
            Change::CreateBalancer(creation, self.candidates(&request.lb_spec)?)
        };
        Ok(self.engine.submit(change, request.dry_run).await?)
    }

    async fn ensure_load_balancer(&self, request: &Request) -> Outcome<()> {
        if !request.lb_info.is_empty() && !Place::is_named_by(&request.lb_info) {
            // A balancer has no attributes.
            self.balancer(&request.lb_info)?;
            return Ok(());
        }
        let listener = self.listener(request)?;
        let settings = self.parse_settings(&listener.place, request)?;
        self.submit(request, Change::Configure(listener, settings)).await
    }

    async fn delete_load_balancer(&self, request: &Request) -> Outcome<()> {
        let change = match &request.lb_info {
            info if self.is_gone(info)? => return Ok(()),
            info if Place::is_named_by(info) => Change::DeleteListener(self.listener(request)?),
            info => Change::DeleteBalancer(request.tenant(), self.balancer(info)?),
        };
        self.submit(request, change).await
    }

    async fn validate_backend(&self, request: &Request) -> Outcome<()> {
        weight(&request.parameters)?;
        Ok(())
    }

    fn has_plain_addresses(&self) -> bool {
        true
    }

    async fn generate_backend_addr(&self, request: &Request) -> Outcome<String> {
        Ok(request.backend_socket()?.to_string())
    }

    async fn ensure_backend(&self, request: &Request) -> Outcome<()> {
        let backend = backend_address(&request.backend_addr)?;
        let weight = weight(&request.parameters)?;
        self.submit(request, Change::SetBackend(self.listener(request)?, backend, weight)).await
    }

    async fn deregister_backend(&self, request: &Request) -> Outcome<()> {
        // What could never be registered is absent.
        let Ok(backend) = backend_address(&request.backend_addr) else { return Ok(()) };
        if self.is_gone(&request.lb_info)? || !Place::is_named_by(&request.lb_info) {
            return Ok(());
        }
        self.submit(request, Change::RemoveBackend(self.listener(request)?, backend)).await
    }

    async fn list_load_balancer(&self, request: &Request) -> Outcome<Listing> {
        let address = self.balancer(&request.lb_info)?;
        let tenant = request.tenant();
        let state = self.engine.state();
        let mut listeners: Vec<_> = state.listeners_on(address).map(|listener| listed(listener, &tenant)).collect();
        listeners.extend(self.host_ports.foreign_on(address).into_iter().map(foreign_listener));
        Ok(Listing { address: address.to_string(), listeners })
    }

    fn settings(&self) -> BTreeMap<&'static str, &'static [&'static str]> {
        Protocol::iter().map(|protocol| (protocol.into(), Settings::enforced(protocol))).collect()
    }

    fn reserved_ports(&self) -> Option<ReservedPorts> {
        Some(self.host_ports.reserved())
    }

    fn is_healthy(&self) -> bool {
        self.engine.metrics.up.get() == 1
    }

    fn metrics(&self) -> String {
        self.engine.metrics.encode()
    }
}

/// A listener as `tenant` may see it.
fn listed(listener: &Listener, tenant: &Tenant) -> ListedListener {
    let lb_info = listener.lb_info();
    let is_own = listener.creation.tenant == *tenant;
    ListedListener {
        protocol: listener.place.protocol.to_string(),
        port: listener.place.address.port(),
        domain: lb_info.get("domain").cloned(),
        url: lb_info.get("url").cloned(),
        ownership: is_own.then(|| Ownership {
            record_id: listener.creation.record_id.clone(),
            owner: tenant.owner.clone(),
            lb_info,
            backends: listener.backends.keys().map(ToString::to_string).collect(),
        }),
    }
}

fn foreign_listener(socket: Socket) -> ListedListener {
    ListedListener {
        protocol: socket.protocol().to_string(),
        port: socket.address().port(),
        domain: None,
        url: None,
        ownership: None,
    }
}

fn named_address(map: &Map) -> Result<Option<IpAddr>> {
    let mut named = None;
    for key in ["id", "address", "loadBalancerID"] {
        let Some(text) = field(map, key) else { continue };
        let address = text.parse().ok();
        let address = address.with_context(|| format!("unknown balancer: {key} must be an IP"))?;
        ensure!(named.is_none_or(|named| named == address), "{key} names a second balancer");
        named = Some(address);
    }
    Ok(named)
}

fn creation(request: &Request) -> Result<Creation> {
    ensure!(!request.record_id.is_empty(), "recordID is required");
    ensure!(
        request.record_id.len().max(request.owner.len()) <= MAX_ID_BYTES,
        "recordID and owner must be at most {MAX_ID_BYTES} bytes"
    );
    Ok(Creation { tenant: request.tenant(), record_id: request.record_id.clone() })
}

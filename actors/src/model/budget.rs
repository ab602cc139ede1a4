//! Keeps a balancer's copy in the cluster small enough to be stored. All its claims wait for that
//! copy, so none of them may fill it. Sizes are upper estimates of its JSON, in bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::balancer::{Cooling, Grant, Outline, Spec, Standing};
use super::pool::Seat;
use super::{Attributes, Balancer, Name, ObjectRef, Owner, Pool, PortAsk, Request};

/// A balancer takes new claims up to this size, and so no claim can be larger.
pub const MAX_BYTES: usize = 1 << 20;
/// Past that, small claims can still be edited, so that a full balancer does not freeze their settings.
const SPARE_BYTES: usize = 256 << 10;
const SMALL_CLAIM_BYTES: usize = 64 << 10;
/// etcd takes 1.5 MiB. The rest is for the object's metadata and what it tells people.
const MAX_COPY_BYTES: usize = MAX_BYTES + SPARE_BYTES + (64 << 10);

/// More than the documented limits allow.
const MAX_USUAL_SETTINGS_BYTES: usize = 8 << 10;

/// The names of a port's fields, and its numbers, times and id.
const PORT_BYTES: usize = 440;
/// Set aside for a listener's handle until the driver has given it.
const HANDLE_BYTES: usize = 160;

fn text_size(text: &str) -> usize {
    let escaped = |byte: u8| match byte {
        b'"' | b'\\' => 2,
        // 0xe2 starts the two Unicode line breaks.
        b'<' | b'>' | b'&' | 0xe2 | ..b' ' => 6,
        _ => 1,
    };
    text.bytes().map(escaped).sum()
}

fn map_size(map: &Attributes) -> usize {
    map.iter().map(|(key, value)| text_size(key) + text_size(value) + 6).sum()
}

fn port_size(claim: &ObjectRef, ask: &PortAsk) -> usize {
    let route = ask.route().map_or(0, |route| text_size(&route.host) + text_size(&route.path));
    PORT_BYTES + claim.as_str().len() + text_size(&ask.name) + route
}

fn owner_size(owner: &Owner) -> usize {
    owner.uid.len() + owner.target.as_ref().map_or(0, |target| text_size(target.as_str()))
}

fn ask_size(owner: &Owner, ask: &PortAsk) -> usize {
    port_size(&owner.claim, ask) + owner_size(owner) + map_size(&ask.settings)
}

fn answer_size(grant: &Grant) -> usize {
    let unenforced: usize = grant.unenforced.iter().map(|name| text_size(name) + 3).sum();
    unenforced + grant.handle.as_deref().map_or(0, map_size)
}

fn spec_size(spec: &Spec, handle: Option<&Attributes>) -> usize {
    let texts = text_size(&spec.driver) + text_size(&spec.parameters) + handle.map_or(0, map_size);
    PORT_BYTES + texts + 6 * spec.rules.blocked.len()
}

/// What `count` ports like `ask` take on a balancer.
pub fn size_of_ports(owner: &Owner, ask: &PortAsk, count: usize) -> usize {
    (ask_size(owner, ask) + HANDLE_BYTES).saturating_mul(count)
}

/// What a claim takes on a balancer.
pub fn size_of(request: &Request) -> usize {
    request.ports.iter().map(|ask| size_of_ports(&request.owner, ask, 1)).sum()
}

/// Released and cooling ports count without their settings, which the copy can do without.
fn used(balancer: &Balancer) -> usize {
    let mut used = spec_size(&balancer.spec, balancer.handle.as_deref());
    for listener in balancer.listeners.values() {
        let Grant { owner, ask, .. } = &*listener.grant;
        let settings = if listener.is_live() { map_size(&ask.settings) } else { 0 };
        used += port_size(&owner.claim, ask) + owner_size(owner) + settings;
        used += answer_size(&listener.grant).max(HANDLE_BYTES);
    }
    used + balancer.cooling.values().map(|cooling| port_size(&cooling.claim, &cooling.ask)).sum::<usize>()
}

/// What granting `request` would add to a balancer.
fn growth(balancer: Option<&Balancer>, request: &Request) -> usize {
    let held = balancer.into_iter().flat_map(|balancer| balancer.listeners_of(&request.owner.claim));
    let held: BTreeMap<_, _> =
        held.map(|(key, listener)| (&listener.grant.ask.wanted, (key, &listener.grant))).collect();
    let growth = |ask: &PortAsk| match held.get(&ask.wanted) {
        Some((key, grant)) if ask.required().is_none_or(|only| only == key.port) => {
            ask_size(&request.owner, ask).saturating_sub(ask_size(&grant.owner, &grant.ask))
        }
        _ => size_of_ports(&request.owner, ask, 1),
    };
    request.ports.iter().map(growth).sum()
}

fn allows_edit_at(used: usize, balancer: Option<&Balancer>, request: &Request) -> bool {
    let limit = if size_of(request) <= SMALL_CLAIM_BYTES { MAX_BYTES + SPARE_BYTES } else { MAX_BYTES };
    let growth = growth(balancer, request);
    growth == 0 || used + growth <= limit
}

/// Whether a claim that is on `balancer` has room there to become `request`.
pub fn allows_edit(balancer: &Balancer, request: &Request) -> bool {
    allows_edit_at(used(balancer), Some(balancer), request)
}

pub(super) fn has_room(balancer: &Balancer, request: &Request) -> bool {
    used(balancer) + size_of(request) <= MAX_BYTES
}

/// The size of each of a pool's balancers, once all that the pool has sent there has arrived.
pub(super) struct Budget<'a> {
    recorded: &'a BTreeMap<Name, Arc<Balancer>>,
    /// It has every claim with a seat that has not [arrived](has_arrived).
    under_way: &'a BTreeSet<ObjectRef>,
    /// Each is worked out when it is first needed.
    loads: BTreeMap<Name, Load>,
}

struct Load {
    used: usize,
    /// Nothing is on the balancer, or on its way there.
    is_empty: bool,
}

/// Whether `balancer` has granted the request as it stands.
pub(super) fn has_arrived(balancer: Option<&Balancer>, request: &Arc<Request>) -> bool {
    let tenancy = balancer.and_then(|balancer| balancer.tenancies.get(&request.owner.claim));
    tenancy.is_some_and(|tenancy| tenancy.standing == Standing::Granted && tenancy.request == *request)
}

impl Load {
    fn add(&mut self, balancer: Option<&Balancer>, request: &Arc<Request>) {
        if !has_arrived(balancer, request) {
            (self.used, self.is_empty) = (self.used + growth(balancer, request), false);
        }
    }
}

impl<'a> Budget<'a> {
    pub(super) fn new(recorded: &'a BTreeMap<Name, Arc<Balancer>>, under_way: &'a BTreeSet<ObjectRef>) -> Self {
        Self { recorded, under_way, loads: BTreeMap::new() }
    }

    /// Counts a seat that the pool has just given or changed.
    pub(super) fn promise(&mut self, Seat { balancer: name, request, .. }: &Seat) {
        if let Some(load) = self.loads.get_mut(name) {
            load.add(self.recorded.get(name).map(Arc::as_ref), request);
        }
    }

    fn load(&mut self, pool: &Pool, name: &Name) -> &Load {
        self.loads.entry(name.clone()).or_insert_with(|| {
            let balancer = self.recorded.get(name).map(Arc::as_ref);
            let mut load = Load { used: balancer.map_or(0, used), is_empty: balancer.is_none_or(Balancer::is_empty) };
            let seats =
                self.under_way.iter().filter_map(|claim| pool.claims.get(claim)).flat_map(|known| known.seats());
            seats.filter(|seat| seat.balancer == *name).for_each(|seat| load.add(balancer, &seat.request));
            load
        })
    }

    /// An empty balancer takes any claim, since a new one would have no more room.
    pub(super) fn allows_claim(&mut self, pool: &Pool, name: &Name, size: usize) -> bool {
        let load = self.load(pool, name);
        load.is_empty || load.used + size <= MAX_BYTES
    }

    pub(super) fn allows_edit(&mut self, pool: &Pool, name: &Name, request: &Request) -> bool {
        allows_edit_at(self.load(pool, name).used, self.recorded.get(name).map(Arc::as_ref), request)
    }
}

fn grant_size(grant: &Grant) -> usize {
    ask_size(&grant.owner, &grant.ask) + answer_size(grant)
}

/// At most what `outline` takes as JSON.
pub fn size_of_copy(outline: &Outline) -> usize {
    let cooling = |cooling: &Arc<Cooling>| port_size(&cooling.claim, &cooling.ask) + map_size(&cooling.ask.settings);
    spec_size(&outline.spec, outline.handle.as_deref())
        + outline.grants.values().map(|grant| grant_size(grant)).sum::<usize>()
        + outline.cooling.values().map(cooling).sum::<usize>()
}

/// Leaves out of a copy that is too large what a recovery misses least, but never a port's owner.
/// A driver's long handles can make it so, and so can a log from before there was a budget.
pub fn fitted(mut outline: Outline) -> Outline {
    if size_of_copy(&outline) <= MAX_COPY_BYTES {
        return outline;
    }
    for cooling in outline.cooling.values_mut() {
        Arc::make_mut(cooling).ask.settings.clear();
    }
    shrink_grants(&mut outline, |grant| {
        if grant.released.is_some() {
            grant.ask.settings.clear();
        }
    });
    shrink_grants(&mut outline, |grant| {
        if map_size(&grant.ask.settings) > MAX_USUAL_SETTINGS_BYTES {
            cut_settings(grant);
        }
    });
    // Repeating a listener's creation gives its handle again.
    shrink_grants(&mut outline, |grant| {
        if !grant.adopted {
            grant.handle = None;
        }
    });
    shrink_grants(&mut outline, cut_settings);
    if size_of_copy(&outline) > MAX_COPY_BYTES {
        outline.cooling.clear();
    }
    outline
}

/// After a recovery the claim sends its settings again. Until then, a restricted port admits nobody.
fn cut_settings(grant: &mut Grant) {
    let settings = &mut grant.ask.settings;
    if let Some(ranges) = settings.get_mut("sourceRanges") {
        "0.0.0.0/32".clone_into(ranges);
    }
    settings.retain(|_, value| value.len() < 1024);
}

/// Applies `shrink` to the largest grants first, until the copy fits.
fn shrink_grants(outline: &mut Outline, shrink: impl Fn(&mut Grant)) {
    let mut size = size_of_copy(outline);
    let mut grants: Vec<_> = outline.grants.values_mut().collect();
    grants.sort_by_cached_key(|grant| std::cmp::Reverse(grant_size(grant)));
    for grant in grants {
        if size <= MAX_COPY_BYTES {
            return;
        }
        size -= grant_size(grant);
        shrink(Arc::make_mut(grant));
        size += grant_size(grant);
    }
}

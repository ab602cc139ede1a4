//! Keeps a balancer's copy in the cluster small enough to be stored. All its claims wait for that
//! copy, so none of them may fill it. Sizes are upper estimates of its JSON, in bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::balancer::{BalancerCopy, Cooling, Grant, Spec};
use super::pool::{PoolClaim, Reservation};
use super::{
    Attributes, Balancer, DesiredPort, Name, Numbers, ObjectRef, Owner, Placement, Pool, Request, Settings,
    SourceRanges,
};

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
/// The names and numbers in a part that few ports have, such as a destination.
const PART_BYTES: usize = 80;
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

fn settings_size(settings: &Settings) -> usize {
    map_size(&settings.to_attributes()) + settings.pinned_target.map_or(0, |_| PART_BYTES)
}

fn port_size(claim: &ObjectRef, port: &DesiredPort) -> usize {
    let route = port.route().map_or(0, |route| text_size(&route.host) + text_size(&route.path));
    let destination =
        port.destination.as_ref().map_or(0, |to| PART_BYTES + text_size(&to.namespace) + text_size(&to.service));
    PORT_BYTES + claim.as_str().len() + text_size(&port.name) + route + destination
}

fn placement_size(placement: &Placement) -> usize {
    if *placement == Placement::default() {
        return 0;
    }
    let pools: usize = placement.pools.iter().map(|pool| text_size(pool) + 3).sum();
    let class = placement.class.as_deref().map_or(0, |class| text_size(class) + 11);
    let ranges = placement.own_ranges.as_ref().map_or(0, |ranges| ranges.to_string().len() + 16);
    let host = placement.host.as_deref().map_or(0, |host| text_size(host) + 10);
    PART_BYTES + pools + class + ranges + host + placement.address.as_deref().map_or(0, text_size)
}

fn owner_size(owner: &Owner) -> usize {
    owner.uid.len() + owner.target.as_ref().map_or(0, |target| text_size(target.as_str()))
}

fn desired_size(owner: &Owner, port: &DesiredPort, placement: &Placement) -> usize {
    port_size(&owner.claim, port) + owner_size(owner) + settings_size(&port.settings) + placement_size(placement)
}

fn answer_size(grant: &Grant) -> usize {
    let unenforced: usize = grant.unenforced.iter().map(|name| text_size(name) + 3).sum();
    unenforced + grant.handle.as_deref().map_or(0, map_size)
}

fn spec_size(spec: &Spec, handle: Option<&Attributes>) -> usize {
    let texts = text_size(&spec.driver) + text_size(&spec.parameters) + handle.map_or(0, map_size);
    let ranges: usize = spec.every_port.source_ranges.to_strings().iter().map(|range| range.len() + 3).sum();
    PORT_BYTES + PART_BYTES + texts + ranges + 6 * spec.rules.excluded().len()
}

/// What a claim takes on a balancer.
pub fn size_of(request: &Request) -> usize {
    request.ports.iter().map(|port| desired_size(&request.owner, port, &request.placement) + HANDLE_BYTES).sum()
}

/// Released and cooling ports count without their settings, which the copy can do without.
fn used(balancer: &Balancer) -> usize {
    let mut used = spec_size(&balancer.spec, balancer.handle.as_deref()) + balancer.list.to_string().len();
    for listener in balancer.listeners.values() {
        let Grant { owner, desired, placement, .. } = &*listener.grant;
        let settings = if listener.is_live() { settings_size(&desired.settings) } else { 0 };
        used += port_size(&owner.claim, desired) + owner_size(owner) + placement_size(placement) + settings;
        used += answer_size(&listener.grant).max(HANDLE_BYTES);
        used += listener.assured.as_ref().map_or(0, |assured| assured.ranges.to_string().len());
    }
    used + balancer.cooling.values().map(|cooling| port_size(&cooling.claim, &cooling.desired)).sum::<usize>()
}

/// What granting `request` would add to a balancer.
fn growth(balancer: Option<&Balancer>, request: &Request, numbers: &Numbers) -> usize {
    let Request { owner, placement, .. } = request;
    let held = balancer.into_iter().flat_map(|balancer| balancer.listeners_of(&owner.claim));
    let held: BTreeMap<_, _> =
        held.map(|(key, listener)| (&listener.grant.desired.wanted, (key, &listener.grant))).collect();
    let growth = |port: &DesiredPort| match held.get(&port.wanted) {
        Some((key, grant)) if numbers.allow(port, key.port) => desired_size(owner, port, placement)
            .saturating_sub(desired_size(&grant.owner, &grant.desired, &grant.placement)),
        _ => desired_size(owner, port, placement) + HANDLE_BYTES,
    };
    request.ports.iter().map(growth).sum()
}

fn allows_edit_at(used: usize, balancer: Option<&Balancer>, request: &Request, numbers: &Numbers) -> bool {
    let limit = if size_of(request) <= SMALL_CLAIM_BYTES { MAX_BYTES + SPARE_BYTES } else { MAX_BYTES };
    let growth = growth(balancer, request, numbers);
    growth == 0 || used + growth <= limit
}

/// Whether a claim that is on `balancer` has room there to become `request`.
pub fn allows_edit(balancer: &Balancer, request: &Request, numbers: &Numbers) -> bool {
    allows_edit_at(used(balancer), Some(balancer), request, numbers)
}

/// Whether each of a claim's ports has room for these ranges.
pub(crate) fn allows_ranges(balancer: &Balancer, claim: &ObjectRef, ranges: &SourceRanges) -> bool {
    let size = ranges.to_string().len();
    let present = balancer.listeners_of(claim).map(|(_, listener)| &listener.grant.desired.settings.source_ranges);
    let growth: usize = present.map(|present| size.saturating_sub(present.to_string().len())).sum();
    growth == 0 || used(balancer) + growth <= MAX_BYTES + SPARE_BYTES
}

pub(super) fn has_room(balancer: &Balancer, request: &Request) -> bool {
    used(balancer) + size_of(request) <= MAX_BYTES
}

/// The size of each of a pool's balancers, once all that the pool has sent there has arrived.
pub(super) struct Budget<'a> {
    recorded: &'a BTreeMap<Name, Arc<Balancer>>,
    /// It has every claim with a reservation that its balancer has yet to grant.
    under_way: &'a BTreeSet<ObjectRef>,
    /// Each is worked out when it is first needed.
    loads: BTreeMap<Name, Load>,
}

struct Load {
    used: usize,
    /// Nothing is on the balancer, or on its way there.
    is_empty: bool,
}

impl Load {
    fn add(&mut self, balancer: Option<&Balancer>, reservation: &Reservation) {
        if balancer.is_none_or(|balancer| !reservation.is_granted_on(balancer)) {
            self.used += growth(balancer, &reservation.request, &reservation.numbers);
            self.is_empty = false;
        }
    }
}

impl<'a> Budget<'a> {
    pub(super) fn new(recorded: &'a BTreeMap<Name, Arc<Balancer>>, under_way: &'a BTreeSet<ObjectRef>) -> Self {
        Self { recorded, under_way, loads: BTreeMap::new() }
    }

    /// Counts a reservation that the pool has just made or changed.
    pub(super) fn promise(&mut self, reservation: &Reservation) {
        if let Some(load) = self.loads.get_mut(&reservation.balancer) {
            load.add(self.recorded.get(&reservation.balancer).map(Arc::as_ref), reservation);
        }
    }

    fn load(&mut self, pool: &Pool, name: &Name) -> &Load {
        self.loads.entry(name.clone()).or_insert_with(|| {
            let balancer = self.recorded.get(name).map(Arc::as_ref);
            let mut load = Load { used: balancer.map_or(0, used), is_empty: balancer.is_none_or(Balancer::is_empty) };
            let claims = self.under_way.iter().filter_map(|claim| pool.claims.get(claim));
            for reservation in claims.flat_map(|known| known.reservations()).filter(|it| it.balancer == *name) {
                load.add(balancer, reservation);
            }
            load
        })
    }

    /// An empty balancer takes any claim, since a new one would have no more room.
    pub(super) fn allows_claim(&mut self, pool: &Pool, name: &Name, size: usize) -> bool {
        let load = self.load(pool, name);
        load.is_empty || load.used + size <= MAX_BYTES
    }

    pub(super) fn allows_edit(&mut self, pool: &Pool, name: &Name, known: &PoolClaim) -> bool {
        let used = self.load(pool, name).used;
        allows_edit_at(used, self.recorded.get(name).map(Arc::as_ref), &known.request, &known.numbers)
    }
}

fn grant_size(grant: &Grant) -> usize {
    desired_size(&grant.owner, &grant.desired, &grant.placement) + answer_size(grant)
}

/// At most what `copy` takes as JSON.
pub fn size_of_copy(copy: &BalancerCopy) -> usize {
    let cooling =
        |cooling: &Arc<Cooling>| port_size(&cooling.claim, &cooling.desired) + settings_size(&cooling.desired.settings);
    spec_size(&copy.spec, copy.handle.as_deref())
        + copy.grants.values().map(|grant| grant_size(grant)).sum::<usize>()
        + copy.cooling.values().map(cooling).sum::<usize>()
}

/// Leaves out of a copy that is too large what a recovery misses least, but never a port's owner.
/// A driver's long handles can make it so, and so can a log from before there was a budget.
pub fn fitted(mut copy: BalancerCopy) -> BalancerCopy {
    if size_of_copy(&copy) <= MAX_COPY_BYTES {
        return copy;
    }
    for cooling in copy.cooling.values_mut() {
        Arc::make_mut(cooling).desired.settings = Settings::default();
    }
    shrink_grants(&mut copy, |grant| {
        if grant.released.is_some() {
            grant.desired.settings = Settings::default();
        }
    });
    shrink_grants(&mut copy, |grant| {
        if settings_size(&grant.desired.settings) > MAX_USUAL_SETTINGS_BYTES {
            cut_settings(grant);
        }
    });
    // Repeating a listener's creation gives its handle again.
    shrink_grants(&mut copy, |grant| {
        if !grant.adopted {
            grant.handle = None;
        }
    });
    shrink_grants(&mut copy, cut_settings);
    if size_of_copy(&copy) > MAX_COPY_BYTES {
        copy.cooling.clear();
    }
    copy
}

/// After a recovery the claim sends its settings again. Until then, a restricted port admits nobody.
fn cut_settings(grant: &mut Grant) {
    let settings = &mut grant.desired.settings;
    if !settings.source_ranges.is_empty() {
        settings.source_ranges = SourceRanges::nobody();
    }
    settings.other.retain(|_, value| value.len() < 1024);
}

/// Applies `shrink` to the largest grants first, until the copy fits.
fn shrink_grants(copy: &mut BalancerCopy, shrink: impl Fn(&mut Grant)) {
    let mut size = size_of_copy(copy);
    let mut grants: Vec<_> = copy.grants.values_mut().collect();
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

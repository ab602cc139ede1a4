//! A rehearsal has to say what the actors would do.

use std::sync::Arc;

use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{DesiredPort, Rehearsal, Request, SourceRanges};
use proptest::prelude::*;

use crate::fixture::{POOL, claim_with_backends, exact, pool_of, request, tcp, udp};
use crate::rig::Rig;

fn pools() -> impl Strategy<Value = PoolSpec> {
    let limits = (1..8_u32, 2..7_u32, proptest::option::of(2..8_u32));
    (limits, any::<[bool; 5]>()).prop_map(|((balancers, listeners, of_namespace), switches)| {
        let mut spec = pool_of(balancers, listeners);
        let [spread, per_namespace, has_one_list, has_whole_numbers, has_existing] = switches;
        (spec.spread, spec.per_namespace, spec.every_port.has_one_list) = (spread, per_namespace, has_one_list);
        (spec.rules.from, spec.rules.to, spec.rules.has_whole_numbers) = (80, 85, has_whole_numbers);
        (spec.max_ports_per_namespace, spec.max_lists_per_namespace) = (of_namespace, 2);
        spec.existing.extend(has_existing.then(|| [("id".to_owned(), "old".to_owned())].into()));
        spec
    })
}

fn ports() -> impl Strategy<Value = Vec<DesiredPort>> {
    (proptest::collection::btree_set((79..84_u16, any::<bool>()), 1..4), any::<bool>()).prop_map(|(all, is_exact)| {
        let ports = all.into_iter().map(|(number, is_udp)| if is_udp { udp(number) } else { tcp(number) });
        ports.map(|port| if is_exact { exact(port) } else { port }).collect()
    })
}

fn requests() -> impl Strategy<Value = Vec<Request>> {
    let lists = proptest::sample::select(&["", "", "", "10.0.0.0/8", "192.0.2.0/24"]);
    proptest::collection::vec((0..3, ports(), lists), 1..16).prop_map(|all| {
        let to_request = |(index, (team, ports, list)): (usize, (i32, Vec<DesiredPort>, &str))| {
            let mut request = request(&format!("team-{team}/s{index}"), &ports);
            let ranges: SourceRanges = list.parse().unwrap();
            request.ports.iter_mut().for_each(|port| port.settings.source_ranges = ranges.clone());
            request.placement.own_ranges = Some(ranges);
            request
        };
        all.into_iter().enumerate().map(to_request).collect()
    })
}

proptest! {
    #[test]
    fn claims_get_the_balancers_and_numbers_that_were_rehearsed(spec in pools(), requests in requests()) {
        let mut rehearsal = Rehearsal::new(POOL.into(), Arc::new(spec.clone()));
        let mut rig = Rig::new(spec);
        for request in requests {
            let claim = &request.owner.claim;
            let mut rehearsed = Vec::new();
            if let Ok(place) = rehearsal.place(Arc::new(request.clone())) {
                let keys = request.ports.iter().zip(place.numbers).map(|(port, number)| port.at(number));
                rehearsed.extend(keys.map(|key| format!("{} {key}", place.balancer)));
            }
            rig.desire([claim_with_backends(request.clone(), &[])]);
            let mut granted = rig.endpoints(&format!("{}/{}", claim.namespace(), claim.name()));
            granted.sort();
            rehearsed.sort();
            prop_assert_eq!(rehearsed, granted, "{}", claim);
        }
    }
}

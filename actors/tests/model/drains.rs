//! A drain does what its preview said.

use berth_actors::Desired;
use berth_actors::model::balancer::Controls;
use berth_actors::model::{Seen, preview_drain};

use crate::fixture::*;
use crate::rig::Rig;

#[test]
fn a_preview_names_the_ports_that_the_drain_then_grants() {
    let mut moved = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(pool_of(rng.u32(1..5), 6));
        let names: Vec<_> = (0..10).map(|index| format!("s{index}")).collect();
        for _ in 0..20 {
            let name = rng.choice(&names).unwrap();
            let port = tcp(rng.u16(80..84));
            let ports = [if rng.u8(..4) == 0 { exact(port) } else { port }, udp(rng.u16(80..84))];
            rig.desire([deleted(name)]);
            rig.desire([claim(name, &ports[..rng.usize(1..3)])]);
        }
        let foreseen = preview_drain(&rig.world, &"games-1".into()).unwrap();

        let drain = Controls { unschedulable: true, drain: true, ..Controls::default() };
        rig.desire([Desired::Controls("games-1".into(), drain, Seen::default())]);
        for step in foreseen {
            let mut granted = rig.endpoints(step.claim.name());
            granted.retain(|endpoint| !endpoint.starts_with("games-1 "));
            let ports =
                step.to.iter().flat_map(|to| to.listeners_of(&step.claim).map(|(key, _)| format!("{} {key}", to.name)));
            assert_eq!(ports.collect::<Vec<_>>(), granted, "seed {seed}, {}: {}", step.claim, step.wait);
            moved += granted.len();
        }
    }
    assert!(moved > 200, "{moved}");
}

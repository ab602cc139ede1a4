//! No input makes a record, or a balancer's copy in the cluster, too large.

use std::sync::Arc;

use berth_actors::Wish;
use berth_actors::model::{Entry, Member};

use crate::fixture::*;
use crate::rig::Rig;

#[test]
fn a_change_of_many_large_members_is_split_over_small_records() {
    let mut rig = Rig::new(pool_of(1, 50));
    rig.driver = |call| call.op.holder().is_none().then(|| success(call));
    let addresses: Vec<_> = (0..5000).map(|host| format!("host-{host}")).collect();
    let mut wish = wish_for(request("app", &[tcp(80)]), &addresses.iter().map(String::as_str).collect::<Vec<_>>());
    let Wish::Claim(_, Some(claim), _) = &mut wish else { unreachable!() };
    let member = Member { parameters: Arc::new([("key".into(), "x".repeat(16 << 10))].into()), resync: None };
    Arc::make_mut(&mut claim.backends[0].members).values_mut().for_each(|each| *each = member.clone());
    rig.wish([wish]);

    assert_eq!(rig.world.balancers["games-1"].listeners[&tcp(80).wanted].holders.len(), 5000);
    let largest = rig.appends.iter().flatten().map(Entry::to_record).map(|record| record.payload.len()).max();
    assert!(largest.unwrap() < 2 << 20, "{largest:?}");
}

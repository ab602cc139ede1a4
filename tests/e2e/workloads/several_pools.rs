//! One number in several pools.

use std::collections::BTreeSet;

use super::*;

fn range(from: u16, to: u16) -> Value {
    json!({"ports": {"from": from, "to": to}, "portCooldown": "0s"})
}

#[apply(on_the_rig)]
async fn a_claim_gets_one_number_in_all_its_pools_or_in_none() -> Result<()> {
    let mut cluster = start().await?;
    let east = pool_at("east", &["203.0.113.1", "203.0.113.2"], range(7777, 7800));
    let west = pool_at("west", &["198.51.100.1", "198.51.100.2"], range(7777, 7800));
    cluster.apply([east, west, pool_at("north", &["192.0.2.1"], range(9000, 9010))]).await?;
    cluster.apply([arena("in-east", "east"), arena("in-west", "west")]).await?;
    is_at(&cluster, "pod-in-east", &["203.0.113.1:7777"]).await?;
    is_at(&cluster, "pod-in-west", &["198.51.100.1:7777"]).await?;
    cluster.apply([arena("in-west-too", "west")]).await?;
    is_at(&cluster, "pod-in-west-too", &["198.51.100.1:7778"]).await?;

    cluster.run(arena("both", "east, west"), "198.18.0.1").await?;
    is_at(&cluster, "pod-both", &["203.0.113.1:7779", "198.51.100.1:7779"]).await?;
    assert_eq!(cluster.get("portclaims", "pod-both").await?["spec"]["alsoPools"], json!(["west"]));
    for slice in ["east-1-udp-7779", "west-1-udp-7779"] {
        cluster
            .when(SLICES, &format!("{NAMESPACE}/{slice}"), |slice| {
                slice["endpoints"][0]["addresses"][0] == "198.18.0.1"
            })
            .await?;
    }

    // A crowd, with a crash in the middle of it, buys no balancer.
    cluster.apply_many((0..12).map(|n| arena(&format!("crowd-{n}"), ["east,west", "west,east"][n % 2]))).await?;
    cluster.start_berth().await?;
    let mut numbers = BTreeSet::new();
    for (name, endpoints) in cluster.all_ready(16).await?.iter().filter(|(name, _)| name.starts_with("pod-crowd")) {
        assert!(
            endpoints.len() == 2 && endpoints[0].external_port == endpoints[1].external_port,
            "{name}: {endpoints:?}"
        );
        numbers.insert(endpoints[0].external_port);
    }
    assert_eq!((numbers.len(), cluster.list("balancers").await?.len()), (12, 2));

    let also_north = json!({"alsoPools": ["north"], "target": {"kind": "Pod"}});
    cluster.apply([claim("apart", "east", "both", also_north)]).await?;
    cluster.shows("portclaims", "apart", "NoCommonPort", "no free port number in common").await?;
    cluster.settled().await?;
    assert_eq!(cluster.list("balancers").await?.len(), 2);
    assert!(!cluster.get("balancers", "east-1").await?.to_string().contains("apart"));

    // A port that serves keeps its number, whether or not a further pool can give it.
    let move_to =
        async |pools: &str| cluster.patch("pods", "in-east", annotated(json!({"berth.dev/pool": pools}))).await;
    move_to("east,north").await?;
    cluster.shows("portclaims", "pod-in-east", "PortNotAllowed", "in pool north: port 7777").await?;
    assert_eq!(cluster.get("portclaims", "pod-in-east").await?["status"]["endpoints"][0]["externalPort"], 7777);
    move_to("east,west").await?;
    is_at(&cluster, "pod-in-east", &["203.0.113.1:7777", "198.51.100.2:7777"]).await?;
    move_to("west").await?;
    is_at(&cluster, "pod-in-east", &["198.51.100.2:7777"]).await?;
    cluster.finish().await
}

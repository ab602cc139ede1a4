//! A claim that names its address.

use super::*;

const ADDRESSES: [&str; 3] = ["203.0.113.1", "203.0.113.2", "203.0.113.3"];

fn classed(name: &str, port: &str, address: Option<&str>) -> Value {
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": "berth.dev/berth", "loadBalancerIP": address});
    plain_service(name, &[port]).with(json!({"spec": spec}))
}

#[apply(on_the_rig)]
async fn an_address_picks_the_balancer_and_passes_to_a_renamed_service() -> Result<()> {
    let cluster = start().await?;
    cluster.plane.create_namespace("other").await?;
    cluster.apply([pool_at("edge", &ADDRESSES, json!({"placement": "Spread"}))]).await?;
    let second = Some(ADDRESSES[1]);
    cluster.apply_many([classed("dns-tcp", "53", second), classed("dns-udp", "53/UDP", second)]).await?;
    is_at(&cluster, "service-dns-tcp", &["203.0.113.2:53"]).await?;
    is_at(&cluster, "service-dns-udp", &["203.0.113.2:53"]).await?;
    assert_eq!(cluster.list("balancers").await?.len(), 1);

    // The cooldown of 10 minutes holds for another namespace, although that asked first.
    cluster.apply([classed("old", "443", second)]).await?;
    is_at(&cluster, "service-old", &["203.0.113.2:443"]).await?;
    cluster.apply([classed("other/stranger", "443", second), classed("new", "443", second)]).await?;
    cluster.shows("portclaims", "service-new", "PortTaken", "service/default/old").await?;
    cluster.delete("services", "old").await?;
    is_at(&cluster, "service-new", &["203.0.113.2:443"]).await?;
    cluster.delete("services", "new").await?;
    cluster.shows("portclaims", "other/service-stranger", "PortCooling", "an object of another namespace").await?;

    cluster.apply([claim("lost", "edge", "dns-tcp", json!({"address": "192.0.2.9"}))]).await?;
    cluster.shows("portclaims", "lost", "AddressUnavailable", "no balancer of the pool has the address").await?;
    cluster.patch("portclaims", "lost", json!({"spec": {"address": "203.0.113.3/32"}})).await?;
    cluster.shows("portclaims", "lost", "InvalidSpec", "prefix length").await?;
    cluster.delete("portclaims", "lost").await?;

    // As after an upgrade: the port was granted before the field was followed.
    cluster.apply([classed("early", "25", None)]).await?;
    is_at(&cluster, "service-early", &["203.0.113.2:25"]).await?;
    cluster.apply([classed("early", "25", Some(ADDRESSES[2]))]).await?;
    cluster.warns("service-early", "AddressHonoured", "granted on 203.0.113.2 and stay there").await?;
    let ask_for = async |address: &str| {
        cluster.patch("services", "early", annotated(json!({"berth.dev/address": address}))).await
    };
    ask_for("192.0.2.9").await?;
    cluster.warns("service-early", "Moved", "no balancer of the pool has the address").await?;
    is_at(&cluster, "service-early", &["203.0.113.2:25"]).await?;
    ask_for(" 203.0.113.3\n").await?;
    is_at(&cluster, "service-early", &["203.0.113.3:25"]).await?;
    assert_eq!(cluster.list("balancers").await?.len(), 2);
    cluster.finish().await
}

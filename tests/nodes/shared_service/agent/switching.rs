//! Turning the agent on and off for a pool that serves.

use super::*;

async fn switch(rig: &Rig, is_on: bool) -> Result<()> {
    rig.patch("balancerpools", "shared", json!({"spec": {"driver": {"service": {"agent": is_on}}}})).await
}

async fn wait_until_seen(rig: &Rig, endpoint: &Endpoint, is_seen: bool) -> Result<()> {
    wait_for("the switch", async || {
        let peer = rig.outside.ask(protocol(endpoint), socket_address(endpoint)).await?.peer;
        Ok(ensure!((peer.ip().to_canonical() == CLIENT) == is_seen, "the pod sees {peer}"))
    })
    .await
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn turning_the_agent_on_and_off_cuts_no_flow_and_opens_no_restricted_port() -> Result<()> {
    with_agents(&[], async |rig| {
        let office = format!("{CLIENT}/32");
        let service = json!({"agent": false, "nodePorts": false});
        rig.patch("balancerpools", "shared", json!({"spec": {"maxListeners": 4, "driver": {"service": service}}}))
            .await?;
        // A pool keeps one balancer for claims without a list.
        rig.patch(
            "balancerpools",
            "shared",
            json!({"spec": {"create": {"max": 3}, "driver": {"service": third_address()}}}),
        )
        .await?;
        let (red, green) =
            tokio::try_join!(team(rig, "red", "node-2", &office), team(rig, "green", "node-2", ELSEWHERE))?;
        assert_ne!(red[0].balancer, green[0].balancer);
        enter_by(rig, &red[0], "node-1").await?;
        let mut flows = connect(rig, &red, "red/db").await?;
        let intruders: Vec<_> = green.iter().map(|it| rig.outside.load(protocol(it), socket_address(it))).collect();

        switch(rig, true).await?;
        wait_until_seen(rig, &red[0], true).await?;
        flows.extend(connect(rig, &red, "red/db").await?);
        let is_open = |service: &Value| service["spec"]["loadBalancerSourceRanges"].is_null();
        rig.when("services", &format!("{NAMESPACE}/{}", green[0].balancer), is_open).await?;

        let blue = team(rig, "blue", "node-3", "10.0.0.0/8").await?;
        assert!([&red, &green].iter().any(|other| other[0].balancer == blue[0].balancer));
        switch(rig, false).await?;
        rig.shows("balancerpools", "shared", "InvalidSpec", "different source ranges").await?;
        rig.delete("services", "blue/db").await?;
        wait_until_seen(rig, &red[0], false).await?;
        tokio::try_join!(serving(rig, "red/service-db"), serving(rig, "green/service-db"))?;

        ensure_undisturbed(flows).await?;
        for tally in try_join_all(intruders.into_iter().map(Traffic::stop)).await? {
            ensure!(tally.sent > 0 && tally.answered() == 0, "{tally}");
        }
        Ok(())
    })
}

fn third_address() -> Value {
    let is_static = std::env::var_os("BERTH_PROVIDER").is_none_or(|provider| provider == "static");
    if is_static { json!({"addresses": (1..=3).map(routed).collect::<Vec<_>>()}) } else { json!({}) }
}

//! Matches that finish, flips that fail no request, and one number in both IP families.

use futures::future::try_join_all;

use super::*;
use crate::support::manifests::service;

const FLEET: usize = 30;
/// Of the new servers.
const IN_A_MATCH: usize = 10;

/// Starts a fleet's servers. Each goes on for ten minutes after it is told to stop.
async fn start_fleet(rig: &Rig, version: &str) -> Result<Vec<(String, Endpoint)>> {
    let start = async |index| {
        let name = format!("games/{version}-{index}");
        let mut pod =
            claiming(&name, "games", &["7777/UDP"]).with(json!({"spec": {"terminationGracePeriodSeconds": 600}}));
        pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 600}}});
        rig.apply([rig.game_server(pod).await?]).await?;
        let endpoint = rig.ready(&name.replace('/', "/pod-")).await?.remove(0);
        anyhow::Ok((name, endpoint))
    };
    let servers = try_join_all((0..FLEET).map(start)).await?;
    for (name, endpoint) in &servers {
        rig.answers(endpoint, name).await?;
        rig.when(GAME_SERVERS, name, |server| server["metadata"]["labels"]["berth.dev/ready"] == "true").await?;
    }
    Ok(servers)
}

#[test]
fn a_fleet_is_rolled_and_drained_and_no_player_loses_a_datagram() -> Result<()> {
    on_nodes(async |rig| {
        rig.install_agones().await?;
        shared_pool(rig, "games", "IPv4", json!({})).await?;
        rig.tenant("games").await?;
        let set_state =
            async |name: &str, state: &str| rig.patch(GAME_SERVERS, name, json!({"status": {"state": state}})).await;
        let mut players = Vec::new();
        let mut begin_matches = async |servers: &[(String, Endpoint)]| {
            for (name, endpoint) in servers {
                set_state(name, "Allocated").await?;
                players.push(rig.outside.flow(Protocol::Udp, socket_address(endpoint)).await?);
            }
            anyhow::Ok(())
        };

        let old = start_fleet(rig, "old").await?;
        begin_matches(&old).await?;
        try_join_all(old.iter().map(|(name, _)| rig.delete("pods", name))).await?;
        let new = start_fleet(rig, "new").await?;
        let (playing, idle) = new.split_at(IN_A_MATCH);
        begin_matches(playing).await?;

        let drained = &old[0].1.balancer;
        let order = json!({"metadata": {"annotations": {"berth.dev/move-grace": "0"}}, "spec": {"drain": true}});
        rig.patch("balancers", drained, order).await?;
        let has_moved = async |(name, before): &(String, Endpoint)| {
            let claim = name.replace('/', "/pod-");
            rig.when("portclaims", &claim, |claim| claim["status"]["endpoints"][0]["balancer"] != **drained).await?;
            let after = rig.ready(&claim).await?.remove(0);
            assert_eq!(after.external_port, before.external_port);
            rig.answers(&after, name).await
        };
        try_join_all(idle.iter().map(has_moved)).await?;

        try_join_all(players.iter().map(|player| player.wait_for_answers(50))).await?;
        let tallies = try_join_all(players.into_iter().map(|player| player.stop())).await?;
        eprintln!("{} players sent {} datagrams", tallies.len(), tallies.iter().map(|tally| tally.sent).sum::<usize>());
        for tally in tallies {
            tally.ensure_lossless()?;
            assert_eq!((tally.peers.len(), tally.pods.len()), (1, 1), "{tally}");
        }

        // The matches end, and the drain with them.
        try_join_all(old.iter().map(|(name, _)| rig.end_pod(name))).await?;
        try_join_all(playing.iter().map(|(name, _)| set_state(name, "Ready"))).await?;
        try_join_all(playing.iter().map(has_moved)).await?;
        rig.gone("balancers", drained).await?;
        try_join_all(new.iter().map(|(name, _)| rig.end_pod(name))).await.map(drop)
    })
}

#[test]
fn a_flip_under_load_fails_no_request_in_either_family() -> Result<()> {
    on_nodes(async |rig| {
        shared_pool(rig, "v4", "IPv4", json!({})).await?;
        shared_pool(rig, "v6", "IPv6", json!({})).await?;
        rig.tenant("shop").await?;
        let pods = ["blue", "green"].map(|colour| samples::pod(&format!("shop/{colour}"), colour, &["7080"]));
        let web = service("shop/web", "v4,v6", &["7080"]).with(json!({"spec": {"selector": {"app": "blue"}}}));
        rig.apply(pods.into_iter().chain([web])).await?;
        rig.ready_pods("shop", 2).await?;
        let endpoints = rig.ready("shop/service-web").await?;
        let addresses: Vec<_> = endpoints.iter().map(socket_address).collect();
        assert!(
            matches!(addresses[..], [v4, v6] if v4.is_ipv4() && v6.is_ipv6() && v4.port() == v6.port()),
            "{addresses:?}"
        );
        try_join_all(endpoints.iter().map(|endpoint| rig.answers(endpoint, "shop/blue"))).await?;

        let loads: Vec<_> = addresses.iter().map(|address| rig.outside.load(Protocol::Http, *address)).collect();
        for colour in ["green", "blue", "green"] {
            rig.patch("services", "shop/web", json!({"spec": {"selector": {"app": colour}}})).await?;
            for (endpoint, load) in endpoints.iter().zip(&loads) {
                rig.answers(endpoint, &format!("shop/{colour}")).await?;
                load.wait_for_answers(50).await?;
            }
        }
        for load in loads {
            let tally = load.stop().await?;
            eprintln!("{tally}");
            tally.ensure_lossless()?;
            assert_eq!(tally.pods.len(), 2, "{tally}");
        }
        Ok(())
    })
}

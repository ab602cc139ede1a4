//! An allow-list for each team.

use std::time::Duration;

use berth_sandbox::nodes::addresses::CLIENT;
use tokio::time::timeout;

use super::*;
use crate::support::manifests::service;

/// It has no address of the outside client's.
const ELSEWHERE: &str = "198.51.100.0/24";

fn listing(team: &str, name: &str, list: &str) -> Value {
    service(&format!("{team}/{name}"), "shared", &["7000"]).with(annotated(json!({"berth.dev/source-ranges": list})))
}

#[test]
fn three_teams_with_two_lists_take_two_balancers_and_each_list_holds() -> Result<()> {
    on_nodes(async |rig| {
        let driver = json!({"service": {"addresses": (1..=3).map(routed).collect::<Vec<_>>()}});
        let is_static = std::env::var_os("BERTH_PROVIDER").is_none_or(|provider| provider == "static");
        let more = json!({"create": {"max": 3}, "driver": if is_static { driver } else { json!({}) }});
        shared_pool(rig, "shared", "IPv4", more).await?;
        let office = format!("{CLIENT}/32");
        let mut endpoints = Vec::new();
        for (team, list) in [("red", office.as_str()), ("green", ELSEWHERE), ("blue", &office)] {
            rig.tenant(team).await?;
            rig.apply([samples::pod(&format!("{team}/db"), "db", &["7000"]), listing(team, "db", list)]).await?;
            endpoints.push(rig.ready(&format!("{team}/service-db")).await?.remove(0));
        }
        let [red, green, blue] = &endpoints[..] else { unreachable!() };
        assert!(red.balancer == blue.balancer && red.balancer != green.balancer, "{endpoints:?}");
        rig.answers(red, "red/db").await?;
        rig.answers(blue, "blue/db").await?;

        // The port answers once its list has the client, so the silence is the list's.
        rig.when("portclaims", "green/service-db", |claim| claim["status"]["conditions"][1].is_null()).await?;
        assert!(is_kept_out(rig, green).await);
        rig.apply([listing("green", "db", &format!("{ELSEWHERE},{office}"))]).await?;
        rig.answers(green, "green/db").await?;
        rig.apply([listing("green", "db", ELSEWHERE)]).await?;
        wait_for("the list to hold again", async || Ok(ensure!(is_kept_out(rig, green).await))).await?;

        rig.apply([listing("red", "greedy", "10.0.0.0/8"), service("blue/web", "shared", &["7000"])]).await?;
        rig.shows("portclaims", "red/service-greedy", "NoRoomForRanges", "keeps its last").await?;
        rig.ready("blue/service-web").await.map(drop)
    })
}

/// kube-proxy drops such a client's packets, and an open port answers within milliseconds.
async fn is_kept_out(rig: &Rig, endpoint: &Endpoint) -> bool {
    timeout(Duration::from_secs(2), rig.outside.tcp(socket_address(endpoint))).await.is_err()
}

//! Real PostgreSQL servers behind one address.

use super::*;
use crate::support::postgres::Postgres;

#[test]
#[ignore = "run `cargo test-agent`"]
fn three_teams_servers_share_an_address_and_each_sees_the_client_that_its_list_admits() -> Result<()> {
    let postgres = Postgres::find()?;
    with_agents(&[], async |rig| {
        rig.cluster.load(&postgres.image).await?;
        let office = format!("{CLIENT}/32");
        let teams = [("red", "node-1", &*office), ("green", "node-2", "192.0.2.96/28"), ("blue", "node-3", ELSEWHERE)];
        let start = async |(team, node, list): (&str, &str, &str)| {
            let claim = service(&format!("{team}/db"), "shared", &["5432"]);
            rig.tenant(team).await?;
            // It trusts only the outside client, so it would refuse one that came with a node's address.
            rig.apply([
                postgres.server(team, node, &office),
                claim.with(annotated(json!({"berth.dev/source-ranges": list}))),
            ])
            .await?;
            rig.ready_pods(team, 1).await?;
            anyhow::Ok(serving(rig, &format!("{team}/service-db")).await?.remove(0))
        };
        let [red, green, blue] = &try_join_all(teams.map(start)).await?[..] else { unreachable!() };
        assert!(red.address == green.address && red.address == blue.address);

        let query = async |team: &str, door: SocketAddr| {
            let server =
                format!("host={} port={} user={team} dbname=postgres connect_timeout=2", door.ip(), door.port());
            rig.cluster
                .run(postgres.psql.to_str().unwrap(), &[&server, "-Atc", "select host(inet_client_addr())"], "")
                .await
        };
        wait_for("the address", async || query("red", socket_address(red)).await).await?;
        for (index, node) in NODES.into_iter().enumerate() {
            enter_by(rig, red, node).await?;
            for (team, endpoint) in [("red", red), ("green", green), ("blue", blue)] {
                for door in [socket_address(endpoint), other_doors(rig, endpoint).await?.1[index]] {
                    match (team, query(team, door).await) {
                        ("blue", outcome) => assert!(format!("{outcome:?}").contains("timeout"), "{outcome:?}"),
                        (_, seen) => assert_eq!(seen?.trim(), CLIENT.to_string()),
                    }
                }
            }
        }

        // The list of the third admits the client once it is edited, so the silence was the list's.
        rig.patch("services", "blue/db", annotated(json!({"berth.dev/source-ranges": office}))).await?;
        wait_for("the third", async || query("blue", socket_address(blue)).await).await.map(drop)
    })
}

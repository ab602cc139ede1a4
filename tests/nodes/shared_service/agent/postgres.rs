//! Real PostgreSQL servers behind one address.

use std::path::Path;

use berth_sandbox::Tools;
use berth_sandbox::nodes::Image;

use super::*;

const IMAGE: &str = "localhost/postgres:1";
const NOBODY: &str = "65534:65534";

/// It trusts only the outside client, so it would refuse one that came with a node's address.
fn server(team: &str, node: &str, prefix: &Path) -> Value {
    let bin = prefix.join("bin").display().to_string();
    let script = format!(
        "{bin}/initdb --no-sync --no-locale --username {team} /tmp/data \
         && echo 'host all all {CLIENT}/32 trust' > /tmp/data/pg_hba.conf \
         && exec {bin}/postgres -D /tmp/data -c listen_addresses=0.0.0.0 -c unix_socket_directories="
    );
    let container = json!({
        "name": "postgres", "image": IMAGE, "args": ["-c", script], "ports": [{"containerPort": 5432}],
        "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
        "volumeMounts": [{"name": "programs", "mountPath": prefix}, {"name": "data", "mountPath": "/tmp"}],
    });
    let volumes = json!([{"name": "programs", "hostPath": {"path": prefix}}, {"name": "data", "emptyDir": {}}]);
    let spec = json!({"nodeName": node, "containers": [container], "volumes": volumes});
    manifests::pod(&format!("{team}/db"), "db", &[]).with(json!({"spec": spec}))
}

#[test]
#[ignore = "run `cargo test-agent`"]
fn three_teams_servers_share_an_address_and_each_sees_the_client_that_its_list_admits() -> Result<()> {
    let psql = Tools::extra("psql", "postgresql=17")?;
    let prefix = psql.ancestors().nth(2).unwrap();
    let image = Image::new(IMAGE, &["/bin/sh"]).user(NOBODY).stopped_by_sigkill();
    let image = image.file(Path::new("/bin/sh"))?.file(Path::new("/etc/passwd"))?;
    let image = image.file(&prefix.join("bin/postgres"))?.file(&prefix.join("bin/initdb"))?;
    with_agents(&[], async |rig| {
        rig.cluster.load(&image).await?;
        let office = format!("{CLIENT}/32");
        let teams = [("red", "node-1", &*office), ("green", "node-2", "192.0.2.96/28"), ("blue", "node-3", ELSEWHERE)];
        let start = async |(team, node, list): (&str, &str, &str)| {
            let claim = service(&format!("{team}/db"), "shared", &["5432"]);
            rig.tenant(team).await?;
            rig.apply([server(team, node, prefix), claim.with(annotated(json!({"berth.dev/source-ranges": list})))])
                .await?;
            rig.ready_pods(team, 1).await?;
            anyhow::Ok(serving(rig, &format!("{team}/service-db")).await?.remove(0))
        };
        let [red, green, blue] = &try_join_all(teams.map(start)).await?[..] else { unreachable!() };
        assert!(red.address == green.address && red.address == blue.address);

        let query = async |team: &str, door: SocketAddr| {
            let server =
                format!("host={} port={} user={team} dbname=postgres connect_timeout=2", door.ip(), door.port());
            rig.cluster.run(psql.to_str().unwrap(), &[&server, "-Atc", "select host(inet_client_addr())"], "").await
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

//! The token that the replicas make themselves, with the chart's rights.

use berth_sandbox::{Controller, free_port};

use crate::support::*;

fn spawn(cluster: &Cluster, name: &str) -> Result<Controller> {
    let own = [format!("--peer-listen=127.0.0.1:{}", free_port()?), "--peer-token-secret=berth-peer".to_owned()];
    let args: Vec<_> = cluster.args.iter().chain(&own).map(String::as_str).collect();
    let dir = cluster.dir.path().join(name);
    std::fs::create_dir_all(&dir)?;
    Controller::spawn(BERTH, &dir, &cluster.kubeconfig, &args)
}

async fn both_available(berths: &[Controller]) -> Result<()> {
    wait_for("a leader with a standby", async || {
        for berth in berths {
            let (status, why) = pair::probe_of(berth, "/availablez").await?;
            ensure!(status == 200, "{why}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn two_replicas_that_start_at_once_agree_on_a_random_token_and_make_another_when_it_goes() -> Result<()> {
    let cluster = Cluster::start(Setup { without_berth: true, without_kubelet: true, ..Setup::default() }).await?;
    let secret = format!("{NAMESPACE}/berth-peer");
    let berths = [spawn(&cluster, "a")?, spawn(&cluster, "b")?];
    both_available(&berths).await?;
    let first = cluster.get("secrets", &secret).await?["data"]["token"].take();
    assert!(first.as_str().unwrap().len() >= 64);

    cluster.delete("secrets", &secret).await?;
    cluster.when("secrets", &secret, |made| made["data"]["token"] != first).await?;
    drop(berths);
    cluster.hand_on().await
}

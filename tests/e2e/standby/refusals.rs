use tokio::io::AsyncWriteExt;

use super::*;
use crate::support::manifests::*;

#[tokio::test]
async fn a_wrong_token_another_clusters_log_and_a_broken_chain_are_refused() -> Result<()> {
    let (cluster, sites) = leader_alone(Setup::default()).await?;
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), service("a", "edge", &["8000"])]).await?;
    cluster.ready("service-a").await?;
    // The leader checks its old files before its first snapshot, and then not for a day.
    wait_for("a snapshot", async || Ok(ensure!(!files_ending(&sites[0].data_dir(), "snap")?.is_empty()))).await?;
    tokio::net::TcpStream::connect(sites[0].listen).await?.write_all(b"GET / HTTP/1.1\r\n\r\n").await?;

    berth_store::Log::open(&sites[1].data_dir(), "another-cluster")?.log.close().wait().await?;
    let foreign = sites[1].spawn(&cluster)?;
    assert!(!foreign.process().wait().await.success());
    assert!(foreign.process().log().contains("belongs to cluster another-cluster"));
    std::fs::remove_dir_all(sites[1].data_dir())?;

    std::fs::write(&sites[1].token, " \n")?;
    let without_token = sites[1].spawn(&cluster)?;
    assert!(!without_token.process().wait().await.success() && without_token.process().log().contains("is empty"));

    std::fs::write(&sites[1].token, "\u{feff}# the token goes here\r\n")?;
    let with_heading = sites[1].spawn(&cluster)?;
    assert!(!with_heading.process().wait().await.success() && with_heading.process().log().contains("holds no token"));

    std::fs::write(&sites[1].token, "another text")?;
    let standby = sites[1].spawn(&cluster)?;
    says(&standby, "/availablez", "the tokens differ; give both the same --peer-token-file").await?;
    assert!(cluster.berth().process().log().contains("a peer was refused"));

    let file = files_ending(&sites[0].data_dir(), "log")?.remove(0);
    let sound = std::fs::read(&file)?;
    let mut broken = sound.clone();
    broken[100] ^= 1;
    std::fs::write(&file, broken)?;
    std::fs::write(&sites[1].token, "\u{feff}any text at all\r\n")?;
    says(&standby, "/availablez", "its hash does not continue the chain").await?;
    assert!(chain_head(&standby).await?.as_str().unwrap().starts_with("0:"));

    std::fs::write(&file, sound)?;
    let pair = Pair { standby, sites, cluster };
    pair.in_step().await?;
    let heads = async || Ok(ensure!(chain_head(&pair.standby).await? == chain_head(pair.cluster.berth()).await?));
    wait_for("one chain", heads).await?;
    pair.finish().await
}

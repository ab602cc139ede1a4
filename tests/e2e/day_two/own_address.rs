//! A pod's public address as plain values, and `berth wait`.

use super::*;

async fn has_values(cluster: &Cluster, pod: &str, wanted: Value) -> Result<()> {
    let plain = |pod: &Value| {
        let annotations = pod["metadata"]["annotations"].as_object().unwrap().clone().into_iter();
        Value::from_iter(
            annotations.filter_map(|(key, it)| Some((key.strip_prefix("berth.dev/public-")?.to_owned(), it))),
        )
    };
    cluster.when("pods", pod, |pod| plain(pod) == wanted).await.map(drop)
}

#[apply(on_the_rig)]
async fn a_pod_has_plain_values_for_its_ports_and_in_a_move_they_are_the_new_ones() -> Result<()> {
    let cluster = Cluster::plain().await?;
    let claiming = |name, ports: &str| {
        pod(name, name, &["6379"]).with(annotated(json!({"berth.dev/pool": "edge", "berth.dev/ports": ports})))
    };
    cluster.apply([pool("edge", &cluster.driver.url, json!({})), claiming("first", "6379")]).await?;
    let old = cluster.ready("pod-first").await?.remove(0).address;
    cluster.apply([claiming("second", "tcp-6379, 17777:7777/UDP"), claiming("many", "7000-7016")]).await?;
    has_values(&cluster, "second", json!({"address": old, "port.tcp-6379": "6380", "port.7777": "17777"})).await?;
    cluster.when("pods", "many", |it| it["metadata"]["annotations"]["berth.dev/endpoints"].is_string()).await?;
    has_values(&cluster, "many", json!({})).await?;
    cluster.apply([claiming("second", "tcp-6379, 17777:7777/UDP, 27777:7777/TCP")]).await?;
    let halves = json!({"address": old, "port.tcp-6379": "6380", "port.7777-udp": "17777", "port.7777-tcp": "27777"});
    has_values(&cluster, "second", halves).await?;
    cluster.apply([claiming("second", "tcp-6379")]).await?;
    has_values(&cluster, "second", json!({"address": old, "port.tcp-6379": "6380"})).await?;
    cluster.settled().await?;
    assert!(condition(&cluster.get("portclaims", "pod-second").await?, "SettingsEnforced").is_null());

    cluster.patch("balancers", "edge-1", json!({"spec": {"drain": true}})).await?;
    let new = cluster.when("balancers", "edge-2", |it| it["status"]["address"].is_string()).await?["status"]["address"]
        .take();
    has_values(&cluster, "second", json!({"address": new, "port.tcp-6379": "6380"})).await?;
    cluster.patch("pods", "second", annotated(json!({"berth.dev/pool": null, "berth.dev/ports": null}))).await?;
    cluster
        .when("pods", "second", |it| it["metadata"]["annotations"].as_object().is_none_or(|all| all.is_empty()))
        .await?;
    cluster.finish().await
}

#[tokio::test]
async fn wait_ends_when_the_file_has_filled_and_names_a_wrong_one() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (file, next) = (dir.path().join("endpoints"), dir.path().join("next"));
    let wait = async || berth(&["wait", file.to_str().unwrap()]).await;
    assert!(wait().await.unwrap_err().to_string().contains("mount a downwardAPI volume"));
    std::fs::write(&file, "berth.dev/pool=\"edge\"")?;
    assert!(wait().await.unwrap_err().to_string().contains("must have only the annotation berth.dev/endpoints"));

    std::fs::write(&file, "")?;
    let mut command = std::process::Command::new(BERTH);
    command.arg("wait").arg(&file);
    let waiting = berth_sandbox::Process::spawn("berth wait", command, &dir.path().join("log"))?;
    waiting.wait_for("its hint", async || Ok(ensure!(waiting.log().contains("is still empty")))).await?;
    let endpoint = Endpoint { external_port: 6380, ..Endpoint::default() };
    std::fs::write(&next, json!([endpoint]).to_string())?;
    std::fs::rename(next, file)?;
    assert!(waiting.wait().await.success() && waiting.log().contains("6380"));
    Ok(())
}

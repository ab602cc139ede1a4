//! The health checks for Argo CD, run in Lua on objects that Berth has written.

use berth_sandbox::Tools;

use super::*;

fn as_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(as_lua).collect()),
        Value::Object(fields) => table(fields.iter().map(|(key, it)| format!("[{key:?}]={}", as_lua(it))).collect()),
        plain => plain.to_string(),
    }
}

/// `STATUS MESSAGE`. Like Argo CD, it gives the script no library for strings.
fn health(object: &Value) -> Result<String> {
    let patch: Value = serde_saphyr::from_str(include_str!("../../../deploy/argocd/health.yaml"))?;
    let key = format!("resource.customizations.health.berth.dev_{}", object["kind"].as_str().unwrap());
    let script = patch["data"][key].as_str().context("there is no check")?;
    let object = as_lua(object);
    let program =
        format!("string = nil obj = {object} local it = (function() {script} end)() print(it.status, it.message)");
    let output = std::process::Command::new(Tools::extra("lua", "lua=5.4")?).args(["-e", &program]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8(output.stderr)?);
    Ok(String::from_utf8(output.stdout)?.trim().replace('\t', " "))
}

async fn comes_to(cluster: &Cluster, kind: &str, name: &str, start: &str) -> Result<()> {
    wait_for(&format!("{name} to be {start}"), async || {
        let said = health(&cluster.get(kind, name).await?)?;
        Ok(ensure!(said.starts_with(start), "it is {said}"))
    })
    .await
}

#[tokio::test]
async fn a_claim_or_a_pool_is_healthy_only_when_berth_says_so_of_its_present_spec() -> Result<()> {
    let mut cluster = without_berth().await?;
    let on = |name, number: u16| claim(name, "edge", "db", json!({"ports": [{"port": 5432, "externalPort": number}]}));
    let edge = pool("edge", &cluster.driver.url, json!({"create": {"max": 1}}));
    cluster.apply([edge, plain_service("db", &["5432"]), on("first", 5432)]).await?;
    comes_to(&cluster, "portclaims", "first", "Progressing").await?;
    comes_to(&cluster, "balancerpools", "edge", "Progressing").await?;

    cluster.start_berth().await?;
    comes_to(&cluster, "portclaims", "first", "Healthy").await?;
    comes_to(&cluster, "balancerpools", "edge", "Healthy").await?;
    cluster.apply([on("second", 5432)]).await?;
    comes_to(&cluster, "portclaims", "second", "Degraded PortTaken: ").await?;
    cluster.delete("portclaims", "first").await?;
    comes_to(&cluster, "portclaims", "second", "Progressing PortCooling: ").await?;
    cluster.apply([on("second", 5433)]).await?;
    comes_to(&cluster, "portclaims", "second", "Healthy").await?;

    cluster.kill_berth().await?;
    cluster.apply([on("second", 5434)]).await?;
    cluster.patch("balancerpools", "edge", json!({"spec": {"externalBackends": ["nowhere"]}})).await?;
    comes_to(&cluster, "portclaims", "second", "Progressing").await?;
    comes_to(&cluster, "balancerpools", "edge", "Progressing").await?;
    cluster.start_berth().await?;
    comes_to(&cluster, "balancerpools", "edge", "Degraded InvalidSpec: externalBackends").await?;
    cluster.finish().await
}

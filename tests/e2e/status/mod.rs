//! Berth never calls a dead port healthy, and ignores nothing in silence.

mod broken_ports;
mod ignored;
mod surroundings;
mod writes;

use crate::support::*;

/// Waits until a claim has this condition False, and returns its message.
async fn lacks(cluster: &Cluster, claim: &str, kind: &str, reason: &str, text: &str) -> Result<String> {
    let says_so = |claim: &Value| {
        let found = condition(claim, kind);
        found["status"] == "False" && found["reason"] == reason && found["message"].as_str().unwrap().contains(text)
    };
    let claim = cluster.when("portclaims", claim, says_so).await?;
    Ok(condition(&claim, kind)["message"].as_str().unwrap().to_owned())
}

/// Waits until Ready is True, and is a claim's only condition.
async fn sound(cluster: &Cluster, claim: &str) -> Result<()> {
    let is_sound = |claim: &Value| {
        condition(claim, "Ready")["status"] == "True" && claim["status"]["conditions"].as_array().unwrap().len() == 1
    };
    cluster.when("portclaims", claim, is_sound).await.map(drop)
}

/// What `berth doctor` prints, whether or not it fails.
async fn doctor(cluster: &Cluster) -> String {
    let said = cluster.ask(&["doctor", "--apis=pools", "--kubeconfig", cluster.kubeconfig.to_str().unwrap()]).await;
    said.unwrap_or_else(|failure| failure.to_string())
}

/// Asks the API that the console uses.
async fn console(cluster: &Cluster, question: &str) -> Result<Value> {
    let url = format!("{}/api/v1/{question}", cluster.berth().history_url());
    Ok(http_client().get(url).send().await?.error_for_status()?.json().await?)
}

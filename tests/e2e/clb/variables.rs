//! clb-controller's `BCS_CLB_*` variables, with its command line as its chart gives it.

use berth_sandbox::Controller;

use super::*;
use crate::clouds::stand_in::Cloud;
use crate::support::manifests::{plain_service, pod};

/// The variables, each with `padding` after its value.
fn variables(cloud: &StandIn, padding: &str) -> Vec<(&'static str, String)> {
    let account = cloud.account();
    let all = [
        ("BCS_CLB_IMPLEMENT", "sdk"),
        ("BCS_CLB_BACKENDMODE", "eni"),
        ("BCS_CLB_REGION", "ap-test"),
        ("BCS_CLB_SECRETID", &account.key_id),
        ("BCS_CLB_SECRETKEY", &account.key_secret),
        ("BCS_CLB_PROJECTID", "7"),
        ("BCS_CLB_VPCID", "vpc-1"),
        ("BCS_CLB_SUBNET", "subnet-1"),
        ("BCS_CLB_MAX_TIMEOUT", "180"),
        ("BCS_CLB_WAIT_PERIOD_EXCEED_LIMIT", "10"),
        ("BCS_CLB_WAIT_PERIOD_DEALING", "3"),
    ];
    all.map(|(name, value)| (name, format!("{value}{padding}"))).into()
}

fn spawn(cluster: &Cluster, cloud: &StandIn, variables: &[(&str, String)]) -> Result<Controller> {
    let mut args: Vec<_> = cluster.args.iter().map(String::as_str).collect();
    args.extend(["--clbname", "shop", "--netType", "private", "--backendIPType", "underlay", "--updateInterval", "1"]);
    args.extend(["--clb-endpoint", &cloud.url]);
    Controller::spawn_with_variables(BERTH, cluster.dir.path().join("a"), &cluster.kubeconfig, &args, variables)
}

#[tokio::test(flavor = "multi_thread")]
async fn the_variables_configure_the_pool_and_a_missing_one_is_named() -> Result<()> {
    let cloud = StandIn::start(Cloud::Tencent);
    let mut cluster = Cluster::start(Setup { without_berth: true, apis: APIS, ..Setup::default() }).await?;
    for missing in ["BACKENDMODE", "REGION", "SECRETID", "SECRETKEY", "PROJECTID", "VPCID"] {
        let missing = format!("BCS_CLB_{missing}");
        // A chart renders a value that nobody set as an empty variable.
        let mut given = variables(&cloud, "");
        given.iter_mut().find(|(name, _)| *name == missing).unwrap().1.clear();
        let refusal = spawn(&cluster, &cloud, &given)?.wait_ready().await.unwrap_err().to_string();
        assert!(refusal.lines().last().unwrap().contains(&missing), "{refusal}");
    }

    // As from a Secret that was made of files.
    cluster.berth = Some(spawn(&cluster, &cloud, &variables(&cloud, "\n"))?);
    cluster.berth().wait_ready().await?;
    let rules = ingress("shop", "shop", json!({"tcp": [rule("web", 7000)]}));
    cluster.apply([plain_service("web", &["8000"]), pod("web-a", "web", &["8000"]), rules]).await?;
    let backend = cluster.pod_ip("web-a").await? + ":8000";
    holds(&cloud, "shop", &[("TCP 7000", &[&backend])]).await?;
    let request = cloud.account().instances[0].request.clone();
    let wanted = json!({"LoadBalancerType": "INTERNAL", "ProjectId": 7, "VpcId": "vpc-1", "SubnetId": "subnet-1"});
    assert_eq!(request.clone().with(wanted), request);
    let pool = cluster.get("balancerpools", "shop").await?;
    assert_eq!(pool["spec"]["driver"]["tencent"]["region"], "ap-test");
    never_shows(&cluster, "dummy-key-secret").await?;

    cluster.kill_berth().await?;
    cluster.berth = Some(spawn(&cluster, &cloud, &variables(&cloud, ""))?);
    cluster.berth().wait_ready().await?;
    assert_eq!(cluster.get("balancerpools", "shop").await?["spec"]["driver"], pool["spec"]["driver"]);
    cluster.finish().await
}

//! Rules carry real traffic through nginx.

use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::support::manifests::{plain_service, pod, pool, service};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    /// A certificate and its key.
    fn issue(&self, host: &str) -> Result<(String, String)> {
        let key = KeyPair::generate()?;
        Ok((CertificateParams::new([host.to_owned()])?.signed_by(&key, &self.0)?.pem(), key.serialize_pem()))
    }

    /// A client that finds every test host at `address`.
    fn client(&self, address: SocketAddr) -> Result<reqwest::ClientBuilder> {
        let root = reqwest::Certificate::from_pem(self.0.pem().as_bytes())?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]);
        Ok(client.resolve("shop.test", address).resolve("blog.test", address))
    }
}

async fn serves(client: &reqwest::Client, url: &str, pod: &str) -> Result<()> {
    wait_for(url, async || {
        let body = client.get(url).send().await?.error_for_status()?.text().await?;
        ensure!(body.trim() == pod, "{body} answered");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_carry_tcp_udp_http_and_https() -> Result<()> {
    let cluster = Cluster::start(Setup { nginx: true, apis: APIS, ..Setup::default() }).await?;
    let (address, authority) = (cluster.subnet.balancer(1), Authority::new()?);
    let ((chain, key), ports) = (authority.issue("shop.test")?, ["8000", "8000/UDP"]);
    let one_way =
        json!({"mode": "unidirectional", "certServerName": "shop", "certServerKey": key, "certServerContent": chain});
    let mutual = one_way
        .clone()
        .with(json!({"mode": "mutual", "certClientCaName": "ca", "certCilentCaContent": authority.0.pem()}));
    let drained = json!({"strategy": "wrr", "backendWeights": [{"labelSelector": {"track": "old"}, "weight": 0}]});
    let shop = json!({
        "tcp": [rule("shop", 8000).with(json!({"sessionTime": 90}))],
        "udp": [rule("shop", 8000)],
        "http": [route("shop", 8080, "shop.test", "/"), route("blog", 8080, "shop.test", "/blog").with(json!({"lbPolicy": drained}))],
        "https": [
            route("shop", 8443, "shop.test", "/").with(json!({"tls": one_way})),
            route("shop", 9443, "shop.test", "/").with(json!({"tls": mutual})),
        ],
    });
    let old = pod("blog-old", "blog", &ports).with(json!({"metadata": {"labels": {"track": "old"}}}));
    let edge = pool("edge", &cluster.driver.url, json!({"create": null, "existing": [{"id": address}]}));
    cluster.apply([edge, pod("shop-a", "shop", &ports), pod("blog-a", "blog", &ports), old]).await?;
    cluster
        .apply([plain_service("shop", &ports), plain_service("blog", &ports), ingress("shop", "edge", shop)])
        .await?;
    cluster.apply([ingress("blog", "edge", json!({"http": [route("shop", 8080, "blog.test", "/")]}))]).await?;
    says(&cluster, "shop", "Normal", "does not enforce sessionTime for TCP").await?;

    wait_for("TCP and UDP", async || {
        ensure!([probe::tcp((address, 8000)).await?, probe::udp((address, 8000)).await?] == ["shop-a", "shop-a"]);
        Ok(())
    })
    .await?;
    let client = authority.client((address, 0).into())?.build()?;
    serves(&client, "http://shop.test:8080/cart", "shop-a").await?;
    serves(&client, "http://blog.test:8080/blog", "shop-a").await?;
    serves(&client, "http://shop.test:8080/blog/1", "blog-a").await?;
    serves(&client, "https://shop.test:8443/", "shop-a").await?;
    let (certificate, own_key) = authority.issue("client.test")?;
    let identity = reqwest::Identity::from_pem((certificate + &own_key).as_bytes())?;
    serves(&authority.client((address, 0).into())?.identity(identity).build()?, "https://shop.test:9443/", "shop-a")
        .await?;
    assert!(!client.get("https://shop.test:9443/").send().await.is_ok_and(|reply| reply.status().is_success()));
    cluster.settled().await?;
    for _ in 0..6 {
        assert_eq!(client.get("http://shop.test:8080/blog").send().await?.text().await?.trim(), "blog-a");
    }
    never_shows(&cluster, key.lines().nth(2).unwrap()).await?;

    // A pooled Service shares the balancer, and steps around the rules' ports.
    cluster.apply([service("blog", "edge", &["8000"])]).await?;
    cluster.answers(&cluster.ready_on("service-blog", &[8001]).await?[0], "blog-").await?;
    the_pool_decides_who_may(&cluster).await?;
    cluster.finish().await
}

async fn the_pool_decides_who_may(cluster: &Cluster) -> Result<()> {
    let guest = |pool| ingress("other/guest", pool, json!({"tcp": [rule("shop", 8100)]}));
    cluster.plane.create_namespace("other").await?;
    cluster.apply([guest("wide")]).await?;
    says(cluster, "other/guest", "Abnormal", "no BalancerPool named").await?;
    cluster.apply([pool("wide", &cluster.driver.url, json!({}))]).await?;
    says(cluster, "other/guest", "Abnormal", "one balancer").await?;
    cluster.apply([guest("edge")]).await?;
    says(cluster, "other/guest", "Abnormal", "lacks rules.crossNamespace").await?;
    cluster
        .patch("balancerpools", "edge", json!({"spec": {"namespaces": ["default"], "rules": {"crossNamespace": true}}}))
        .await?;
    says(cluster, "other/guest", "Abnormal", "does not admit namespace other").await?;
    let narrow = json!({"spec": {"namespaces": ["*"], "listener": {"sourceRanges": ["127.0.0.0/8"]}}});
    cluster.patch("balancerpools", "edge", narrow).await?;
    says(cluster, "other/guest", "Normal", "").await?;
    let mut created = cluster.driver.requests("createLoadBalancer");
    created.retain(|request| request["lbSpec"]["listenerPort"] == "8100");
    assert_eq!(created[0]["attributes"]["sourceRanges"], "127.0.0.0/8");
    Ok(())
}

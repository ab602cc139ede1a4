//! `berth driver tencent`, called as LBCF and Berth call it.

use std::fs;

use anyhow::ensure;
use berth::drivers::tencent::server as tencent;
use berth::hooks::server::{Server, ServerArgs};
use berth_sandbox::wait_for;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stand_in::{Cloud, Fault, StandIn};

struct Webhook {
    cloud: StandIn,
    url: String,
    http: reqwest::Client,
    folder: TempDir,
}

impl Webhook {
    async fn start(adopt_listeners: bool) -> Self {
        let (cloud, folder) = (StandIn::start(Cloud::Tencent), tempfile::tempdir().unwrap());
        cloud.credentials().iter().for_each(|(key, value)| fs::write(folder.path().join(key), value).unwrap());
        let token_file = folder.path().join("tokens");
        fs::write(&token_file, "ada\nbob\n").unwrap();
        let listen = "127.0.0.1:0".parse().unwrap();
        let args = tencent::Args {
            server: ServerArgs { listen, token_file: Some(token_file), allow_unauthenticated: false },
            region: "test-1".into(),
            credentials_dir: Some(folder.path().into()),
            endpoint: Some(cloud.url.clone()),
            cvm_endpoint: Some(cloud.url.clone()),
            backend_mode: None,
            adopt_listeners,
        };
        let server = Server::bind(&args.server).await.unwrap();
        let url = format!("http://{}", server.address().unwrap());
        tokio::spawn(tencent::serve(server, args, std::future::pending()));
        Self { cloud, url, http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(), folder }
    }

    /// Repeats the call while it is running.
    async fn call_as(&self, token: &str, hook: &str, request: Value) -> Value {
        let ended = async || {
            let response =
                self.http.post(format!("{}/{hook}", self.url)).bearer_auth(token).json(&request).send().await?;
            let reply: Value = response.json().await?;
            ensure!(reply["status"] != "Running", "{reply}");
            Ok(reply)
        };
        wait_for(hook, ended).await.unwrap()
    }

    async fn call(&self, hook: &str, request: Value) -> Value {
        let reply = self.call_as("ada", hook, request).await;
        assert_eq!(reply["status"], "Succ", "{hook}: {reply}");
        reply
    }

    async fn create(&self, record: &str, spec: Value) -> Value {
        let request = json!({"recordID": format!("createLoadBalancer({record})"), "lbSpec": spec, "attributes": null});
        self.call("createLoadBalancer", request).await["lbInfo"].take()
    }
}

#[tokio::test]
async fn a_record_makes_its_instance_listener_and_backends_and_takes_them_away() {
    let hook = Webhook::start(false).await;
    let spec = json!({"vpcID": "vpc-1", "loadBalancerType": "OPEN", "listenerPort": "80", "listenerProtocol": "tcp"});
    hook.call("createLoadBalancer", json!({"recordID": "r", "lbSpec": spec, "dryRun": true})).await;
    assert_eq!(hook.cloud.account().writes(), 0);
    let info = hook.create("uid-1", spec.clone()).await;
    assert_eq!(hook.create("uid-1", spec).await, info);

    hook.cloud.account().machines.insert("10.1.0.1".into(), "ins-1".into());
    let service = json!({
        "service": {"spec": {"ports": [{"port": 80, "nodePort": 30200}]}},
        "port": {"port": 80},
        "nodeAddresses": [{"type": "InternalIP", "address": "10.1.0.1"}],
    });
    let address =
        hook.call("generateBackendAddr", json!({"lbInfo": info, "serviceBackend": service})).await["backendAddr"]
            .take();
    assert_eq!(address, r#"{"instanceID":"ins-1","eIP":"","port":30200}"#);
    let backend = json!({"lbInfo": info, "backendAddr": address, "parameters": {"weight": "36"}});
    hook.call("ensureBackend", backend.clone()).await;
    hook.call("ensureLoadBalancer", json!({"lbInfo": info, "attributes": {"sessionTime": "30"}})).await;
    let listener = hook.cloud.account().instances[0].listeners[0].clone();
    assert_eq!((listener.targets[0].weight, &listener.settings["SessionExpireTime"]), (36, &json!(30)));

    let listing = hook.call("listLoadBalancer", json!({"lbInfo": info})).await;
    let listed = &listing["listeners"][0];
    assert_eq!(
        json!([listing["address"], listed["recordID"], listed["backends"]]),
        json!([info["address"], "createLoadBalancer(uid-1)", [address]])
    );
    hook.call("deregisterBackend", backend).await;
    assert!(hook.cloud.account().instances[0].listeners[0].targets.is_empty());
    for _ in 0..2 {
        hook.call("deleteLoadBalancer", json!({"recordID": "deleteLoadBalancer(uid-1)", "lbInfo": info})).await;
    }
    assert!(hook.cloud.account().instances.is_empty());
}

#[tokio::test]
async fn a_record_deletes_only_what_it_made() {
    let hook = Webhook::start(false).await;
    let request = json!({"LoadBalancerType": "OPEN", "InternetAccessible": r#"{"InternetMaxBandwidthOut": 10}"#});
    let balancer = hook.create("paid", request.clone()).await;
    let borrowed = hook.create("borrowed", json!({"loadBalancerID": balancer["loadBalancerID"]})).await;
    hook.call("deleteLoadBalancer", json!({"recordID": "deleteLoadBalancer(borrowed)", "lbInfo": borrowed})).await;

    let mut spec = balancer.clone();
    (spec["listenerPort"], spec["listenerProtocol"], spec["domain"]) = ("80".into(), "HTTP".into(), "a.example".into());
    let rule = hook.create("rule", spec.clone()).await;
    for info in [&rule, &balancer] {
        hook.call_as("bob", "deleteLoadBalancer", json!({"lbInfo": info})).await;
    }
    let intrusion = hook.call_as("bob", "ensureBackend", json!({"lbInfo": rule, "backendAddr": "10.0.0.1:80"})).await;
    assert_eq!(intrusion["status"], "Fail");
    let seen = hook.call_as("bob", "listLoadBalancer", json!({"lbInfo": balancer})).await;
    assert_eq!(seen["listeners"][1], json!({"protocol": "HTTP", "port": 80, "domain": "a.example", "url": "/"}));
    hook.call("deleteLoadBalancer", json!({"lbInfo": spec})).await;
    assert!(hook.cloud.account().instances[0].listeners.is_empty());

    hook.cloud.account().inject("CreateLoadBalancer", Fault::LoseReply);
    hook.call_as("ada", "createLoadBalancer", json!({"recordID": "createLoadBalancer(lost)", "lbSpec": request})).await;
    assert_eq!(hook.cloud.account().instances.len(), 2);
    hook.call("deleteLoadBalancer", json!({"recordID": "deleteLoadBalancer(lost)", "lbInfo": null})).await;
    assert_eq!(hook.cloud.account().instances.len(), 1);
}

#[tokio::test]
async fn another_tools_listener_is_used_only_when_the_operator_allows_it() {
    for (adopts, status) in [(false, "Fail"), (true, "Succ")] {
        let hook = Webhook::start(adopts).await;
        let instance = hook.cloud.account().add_instance("old").id.clone();
        let listener = hook.cloud.account().add_listener(&instance, "TCP", 80).id.clone();
        let info = json!({"loadBalancerID": instance, "listenerID": listener, "listenerPort": "80", "listenerProtocol": "TCP"});
        let reply = hook.call_as("ada", "ensureBackend", json!({"lbInfo": info, "backendAddr": "10.0.0.1:80"})).await;
        assert_eq!(reply["status"], status);
    }
}

#[tokio::test]
async fn it_validates_describes_itself_and_rereads_its_credentials() {
    let hook = Webhook::start(false).await;
    for (spec, attributes, cause) in [
        (json!({}), json!({}), "loadBalancerID"),
        (json!({"id": "lb-1", "listenerPort": "0", "listenerProtocol": "TCP"}), json!({}), "listenerPort"),
        (json!({"id": "lb-1", "listenerPort": "1", "listenerProtocol": "TCP", "domain": "a"}), json!({}), "only HTTP"),
        (
            json!({"id": "lb-1", "listenerPort": "1", "listenerProtocol": "TCP"}),
            json!({"sourceRanges": "::1/128"}),
            "sourceRanges",
        ),
    ] {
        let reply =
            hook.call_as("ada", "validateLoadBalancer", json!({"lbSpec": spec, "attributes": attributes})).await;
        assert!(reply["succ"] == false && reply["msg"].to_string().contains(cause), "{reply}");
    }
    assert_eq!(hook.call_as("ada", "validateBackend", json!({"parameters": {"weight": "101"}})).await["succ"], false);
    assert_eq!(
        hook.call("describeDriver", json!({})).await["settings"]["HTTP"],
        json!(["healthCheck", "scheduler", "sessionTime"])
    );

    let listing = json!({"lbInfo": {"id": hook.cloud.account().add_instance("old").id}});
    hook.cloud.account().key_secret = "dummy-rotated".into();
    assert_eq!(hook.call_as("ada", "listLoadBalancer", listing.clone()).await["status"], "Fail");
    fs::write(hook.folder.path().join("accessKeySecret"), "dummy-rotated\n").unwrap();
    hook.call("listLoadBalancer", listing).await;
}

//! Nothing that a tenant types becomes configuration, and no key comes back.

use super::http::one_way;
use super::peers::{Authority, fetch};
use super::*;

const HOSTILE: [&str; 12] = [
    "x; injected on",
    "1;\ninjected on;",
    "/\" { injected on; } location \"/",
    "/' } injected {",
    "/injected\\",
    "/$injected",
    "/injected#",
    "/injected\0",
    "~^injected(.*)",
    "../injected",
    "10.0.0.0/8; injected all",
    "127.0.0.1:80 injected",
];

#[tokio::test]
async fn hostile_text_is_refused_or_never_rendered() {
    let rig = Rig::start().await;
    let tls = one_way(Authority::new("ca").issue("a.test"));
    let info = rig.create(rig.rule("a.test", "/", Some(&tls))).await;
    let refuse = async |hook: &str, request: Value| {
        let reply = rig.call(hook, request.clone()).await;
        assert_eq!(reply["status"], "Fail", "{request}");
        assert!(!reply.to_string().contains("injected"), "{reply}");
    };

    for text in HOSTILE {
        let valid = rig.rule("b.test", "/", Some(&tls));
        let spec = ["id", "address", "loadBalancerID", "listenerPort", "listenerProtocol"];
        let attributes = ["idleTimeout", "proxyProtocol", "sourceRanges", "scheduler"];
        for (map, keys) in [
            ("lbSpec", &spec[..]),
            ("lbSpec", &["domain", "url"]),
            ("attributes", &attributes),
            ("attributes", &["sessionTime", "healthCheck", "tls"]),
        ] {
            for key in keys {
                let mut request = valid.clone();
                request[map][key] = json!(text);
                refuse("createLoadBalancer", request).await;
            }
        }
        let mutual = with(&tls, json!({"mode": "mutual"}));
        for (valid, keys) in [
            (&tls, &["mode", "certId", "certServerContent", "certServerKey"][..]),
            (&mutual, &["certCaId", "certClientCaContent"]),
        ] {
            for key in keys {
                let tls = with(valid, json!({*key: text}));
                refuse("createLoadBalancer", rig.rule("b.test", "/", Some(&tls))).await;
            }
        }
        refuse("ensureBackend", json!({"lbInfo": info, "backendAddr": text})).await;
        let backend = json!({"lbInfo": info, "backendAddr": "127.0.0.1:80"});
        refuse("ensureBackend", with(&backend, json!({"parameters": {"weight": text}}))).await;
    }
    assert_eq!(rig.metric("reloads_total").await, 1);

    let text = HOSTILE.concat();
    let check = json!({"enabled": true, "httpCheckPath": HOSTILE[2]}).to_string();
    let free_text = rig.creation("HTTP", 8001, json!({&text: text, "healthCheck": check}));
    rig.create(with(&free_text, json!({"recordID": text, "owner": text}))).await;
    assert!(!fs::read_to_string(rig.file("nginx.conf")).unwrap().contains("injected"));
}

#[tokio::test]
async fn values_out_of_range_name_their_field() {
    let rig = Rig::start().await;
    let info = rig.create(rig.creation("TCP", 8000, Value::Null)).await;
    for (key, value) in [
        ("idleTimeout", "0"),
        ("idleTimeout", "99999999999999999999"),
        ("sourceRanges", "10.0.0.0/33"),
        ("sourceRanges", " , "),
        ("healthCheck", r#"{"timeout": 61}"#),
    ] {
        let request = json!({"lbInfo": info, "attributes": {key: value}});
        assert_fails(&rig.call("ensureLoadBalancer", request).await, key);
    }
    for address in ["0.0.0.0:80", "127.0.0.1:0", "[::1%1]:80", "localhost:80", "unix:socket"] {
        let request = json!({"lbInfo": info, "backendAddr": address});
        assert_fails(&rig.call("ensureBackend", request.clone()).await, "backendAddr");
        rig.succeed("deregisterBackend", request).await;
    }
    let cycle = json!({"lbInfo": info, "backendAddr": rig.at(8000)});
    assert_fails(&rig.call("ensureBackend", cycle).await, "its own backend");
    let bare = rig.creation("HTTPS", 8001, Value::Null);
    assert_fails(&rig.call("createLoadBalancer", bare).await, "needs tls");
}

#[tokio::test]
async fn a_misplaced_key_is_not_quoted() {
    let rig = Rig::start().await;
    let ca = Authority::new("ca");
    let (certificate, _) = ca.issue("a.test");
    let (_, key) = ca.issue("a.test");
    let mismatched = one_way((certificate, key.clone()));
    let mut replies = String::new();
    for (tls, cause) in [
        (mismatched.clone(), "does not fit"),
        (with(&mismatched, json!({"mode": key})), "expected"),
        (with(&mismatched, json!({"certServerContent": key})), "not a PEM certificate"),
        (json!(key), "expected"),
    ] {
        let reply = rig.call("createLoadBalancer", rig.rule("a.test", "/", Some(&tls))).await;
        assert_fails(&reply, cause);
        replies += &reply.to_string();
    }
    let misshapen = || rig.post("ensureBackend").bearer_auth(TOKEN).json(&json!({"lbInfo": key}));
    assert_eq!(fetch(misshapen()).await, "400");
    replies += &misshapen().send().await.unwrap().text().await.unwrap();
    assert!(key.lines().all(|line| !replies.contains(line)), "{replies}");
}

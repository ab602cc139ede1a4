//! HTTP and HTTPS rules.

use std::os::unix::fs::PermissionsExt;

use reqwest::{Client, Identity};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::peers::{Authority, Connection, client, fetch, http_backend};
use super::*;

impl Rig {
    /// A request to create a rule on port 8000, which is HTTPS if it has `tls`.
    pub fn rule(&self, domain: &str, url: &str, tls: Option<&Value>) -> Value {
        let mut request = match tls {
            Some(tls) => self.creation("HTTPS", 8000, json!({"tls": tls.to_string()})),
            None => self.creation("HTTP", 8000, Value::Null),
        };
        request["lbSpec"] = with(&request["lbSpec"], json!({"domain": domain, "url": url}));
        request
    }

    async fn route(&self, rule: Value, name: &'static str) -> Value {
        let info = self.create(rule).await;
        self.register(&info, http_backend(name).await, 10).await;
        info
    }

    async fn get(&self, host: &str, path: &str) -> String {
        let client = client().build().unwrap();
        fetch(client.get(format!("http://{}{path}", self.at(8000))).header("host", host)).await
    }

    async fn get_tls(&self, client: reqwest::ClientBuilder, host: &str, path: &str) -> String {
        let client: Client = client.resolve(host, self.at(8000)).build().unwrap();
        fetch(client.get(format!("https://{host}:8000{path}"))).await
    }
}

pub fn one_way((certificate, key): (String, String)) -> Value {
    json!({"mode": "unidirectional", "certServerContent": certificate, "certServerKey": key})
}

fn identity((certificate, key): (String, String)) -> Identity {
    Identity::from_pem((certificate + &key).as_bytes()).unwrap()
}

#[tokio::test]
async fn host_and_path_pick_the_backend() {
    let rig = Rig::start().await;
    let longest = vec!["x".repeat(62); 4].join(".");
    let (_, api, ..) = tokio::join!(
        rig.route(rig.rule("A.test", "/", None), "site"),
        rig.route(rig.rule("a.test", "/api", None), "api"),
        rig.route(rig.rule("*.b.test", "/only", None), "wild"),
        rig.route(rig.rule(&longest, "", None), "long"),
        rig.create(rig.rule("empty.test", "/", None)),
    );
    assert_eq!(rig.get("a.test", "/x?y=1").await, "site /x?y=1 0");
    assert_eq!(rig.get("a.test:8000", "/api/v1").await, "api /api/v1 0");
    assert_eq!(rig.get("x.b.test", "/only").await, "wild /only 0");
    assert_eq!(rig.get(&longest, "/").await, "long / 0");
    assert_eq!(rig.get("x.b.test", "/").await, "404");
    assert_eq!(rig.get("unknown.test", "/").await, "404");
    assert_eq!(rig.get("empty.test", "/").await, "503");
    assert_fails(&rig.call("createLoadBalancer", rig.rule("a.test", "", None)).await, "conflicts");

    rig.succeed("deleteLoadBalancer", json!({"lbInfo": api})).await;
    assert_eq!(rig.get("a.test", "/api").await, "site /api 0");
    rig.route(rig.rule("", "", None), "rest").await;
    assert_eq!(rig.get("unknown.test", "/").await, "rest / 0");
}

#[tokio::test]
async fn a_rule_has_its_own_settings() {
    let rig = Rig::start().await;
    let open = rig.route(rig.rule("a.test", "/", None), "a").await;
    let closed = rig.route(rig.rule("a.test", "/admin", None), "admin").await;
    rig.register(&open, http_backend("b").await, 30).await;
    rig.configure(&closed, json!({"sourceRanges": "10.0.0.0/8"})).await;
    assert_eq!(rig.get("a.test", "/admin").await, "403");

    let eight_answers = async || {
        let mut answers = String::new();
        for _ in 0..8 {
            answers += &rig.get("a.test", "/").await;
        }
        ["a", "b"].map(|name| answers.matches(name).count())
    };
    assert_eq!(eight_answers().await, [2, 6]);
    rig.configure(&open, json!({"scheduler": "ip_hash"})).await;
    assert!(matches!(eight_answers().await, [0, 8] | [8, 0]));
    rig.configure(&open, json!({"scheduler": "least_conn", "idleTimeout": "1"})).await;
    assert_eq!(rig.get("a.test", "/never").await, "504");
}

#[tokio::test]
async fn a_large_upload_passes() {
    let rig = Rig::start().await;
    rig.listen("HTTP", 8000, http_backend("a").await).await;
    let chunks = futures::stream::iter((0..64).map(|_| anyhow::Ok(vec![0_u8; 1 << 16])));
    let upload = rig.client.post(format!("http://{}/", rig.at(8000)));
    assert_eq!(fetch(upload.body(reqwest::Body::wrap_stream(chunks))).await, "a / 4194304");
}

#[tokio::test]
async fn each_host_has_a_certificate_that_can_rotate() {
    let rig = Rig::start().await;
    let ca = Authority::new("first");
    let next_ca = Authority::new("next");
    let (certificate, key) = ca.issue("b.test");
    fs::write(rig.dir.path().join("b.pem"), key + &certificate).unwrap();
    let inline = one_way(ca.issue("a.test"));
    let named = json!({"mode": "unidirectional", "certId": "b"});
    rig.route(rig.rule("a.test", "/", Some(&inline)), "a").await;
    let api = rig.route(rig.rule("a.test", "/api", Some(&inline)), "api").await;
    rig.route(rig.rule("b.test", "/", Some(&named)), "b").await;
    assert_eq!(rig.get_tls(ca.client(), "a.test", "/").await, "a / 0");
    let careless = client().tls_danger_accept_invalid_certs(true);
    assert_eq!(rig.get_tls(careless, "unknown.test", "/").await, "404");

    fs::remove_file(rig.dir.path().join("b.pem")).unwrap();
    rig.configure(&api, json!({"tls": one_way(next_ca.issue("a.test")).to_string()})).await;
    assert_eq!(rig.get_tls(next_ca.client(), "a.test", "/").await, "a / 0");
    assert_eq!(rig.get_tls(ca.client(), "b.test", "/").await, "b / 0");

    let keys: Vec<_> = fs::read_dir(rig.file("tls")).unwrap().map(|f| f.unwrap().path()).collect();
    assert_eq!(keys.len(), 2);
    for file in keys.into_iter().chain([rig.file("state.json")]) {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn mutual_tls_admits_only_the_hosts_own_clients() {
    let rig = Rig::start().await;
    let [ca, ours, theirs] = ["server", "ours", "theirs"].map(Authority::new);
    let tls = one_way(ca.issue("a.test"));
    let mutual = |ca: &Authority| with(&tls, json!({"mode": "mutual", "certClientCaContent": ca.pem()}));
    rig.route(rig.rule("a.test", "/", Some(&tls)), "public").await;
    rig.route(rig.rule("a.test", "/admin", Some(&mutual(&ours))), "admin").await;
    rig.route(rig.rule("", "", Some(&mutual(&theirs))), "rest").await;
    let showing = |issuer: &Authority| ca.client().identity(identity(issuer.issue("client")));

    assert_eq!(rig.get_tls(showing(&ours), "a.test", "/admin").await, "admin /admin 0");
    assert_eq!(rig.get_tls(showing(&theirs), "a.test", "/admin").await, "400");
    assert_eq!(rig.get_tls(ca.client(), "a.test", "/admin").await, "403");
    assert_eq!(rig.get_tls(ca.client(), "a.test", "/").await, "public / 0");

    // The handshake is with the default server, which trusts the other CA.
    let without_sni = showing(&theirs).tls_danger_accept_invalid_certs(true).build().unwrap();
    let request = without_sni.get(format!("https://{}/admin", rig.at(8000)));
    assert_eq!(fetch(request.header("host", "a.test")).await, "421");

    let rival = rig.rule("a.test", "/other", Some(&mutual(&theirs)));
    assert_fails(&rig.call("createLoadBalancer", rival).await, "another client CA");
}

#[tokio::test]
async fn headers_with_underscores_pass_but_cannot_pose_as_the_forwarding_ones() {
    let rig = Rig::start().await;
    rig.listen("HTTP", 8000, http_backend("a").await).await;
    let visitor = rig.subnet.node(9);
    let client = client().local_address(IpAddr::from(visitor)).build().unwrap();
    let mut request = client.get(format!("http://{}/headers", rig.at(8000))).header("api_key", "mine");
    for name in ["x-forwarded-for", "x_forwarded_for", "x-forwarded_for", "X_Forwarded-Proto", "x_forwarded_proto"] {
        request = request.header(name, "forged");
    }
    let seen = fetch(request).await;
    assert!(seen.contains(r#""api_key": "mine""#) && !seen.contains("forged"), "{seen}");
    assert!(seen.contains(&format!(r#""x-forwarded-for": "{visitor}""#)), "{seen}");
}

#[tokio::test]
async fn connections_are_kept_alive_on_both_sides() {
    let rig = Rig::start().await;
    let backend = TcpListener::bind("127.0.0.1:0").await.unwrap();
    rig.listen("HTTP", 8000, backend.local_addr().unwrap()).await;
    let mut client = Connection::open(rig.at(8000)).await.unwrap();
    client.0.write_all(&b"GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(3)).await.unwrap();
    let mut upstream = Connection(BufReader::new(backend.accept().await.unwrap().0));
    for _ in 0..3 {
        while upstream.read().await.unwrap() != "" {}
        upstream.0.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ndone\n").await.unwrap();
        while client.read().await.unwrap() != "done" {}
    }
}

#[tokio::test]
async fn a_rule_without_backends_is_told_from_one_whose_backend_fails() {
    let rig = Rig::start().await;
    let (bare, rule) = tokio::join!(rig.create(rig.rule("", "", None)), rig.create(rig.rule("a.test", "/", None)));
    let statuses = async || [rig.get("b.test", "/").await, rig.get("a.test", "/").await];
    assert_eq!(statuses().await, ["404", "503"]);
    let closed = SocketAddr::from((rig.subnet.node(1), 1));
    tokio::join!(rig.register(&bare, closed, 10), rig.register(&rule, closed, 10));
    assert_eq!(statuses().await, ["502", "502"]);
    tokio::join!(rig.deregister(&bare, closed), rig.deregister(&rule, closed));
    assert_eq!(statuses().await, ["404", "503"]);
}

#[tokio::test]
async fn a_renewed_file_is_served_without_a_call_and_a_broken_one_is_not() {
    let rig = Rig::start().await;
    let [old, new] = ["old", "new"].map(Authority::new);
    let file = |id: &str| rig.dir.path().join(format!("{id}.pem"));
    for id in ["a", "b"] {
        let host = format!("{id}.test");
        let (certificate, key) = old.issue(&host);
        fs::write(file(id), certificate + &key).unwrap();
        rig.route(rig.rule(&host, "/", Some(&json!({"mode": "unidirectional", "certId": id}))), id).await;
    }
    let (certificate, key) = new.issue("a.test");
    fs::write(file("b"), &certificate).unwrap();
    fs::write(file("a"), format!("\u{feff}{certificate}{key}")).unwrap();

    eventually("the new certificate", async || rig.get_tls(new.client(), "a.test", "/").await == "a / 0").await;
    assert_eq!(rig.get_tls(old.client(), "b.test", "/").await, "b / 0");
}

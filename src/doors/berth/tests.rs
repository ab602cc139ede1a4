//! Objects in, desired state out.

use berth_actors::model::{ObjectRef, OwnRanges, Target};
use serde_json::{Value, json};

use super::desired::DesiredPortClaim;
use super::*;
use crate::reconcile::objects::fixture::{Fixture, pod, pool, service};

fn web() -> ObjectRef {
    SERVICES.object("shop", "web")
}

fn work_out(fixture: &Fixture, subject: &ObjectRef) -> Option<DesiredPortClaim> {
    claim::work_out(&fixture.reader(subject), subject, &Vec::new())
}

fn annotated(annotations: Value) -> Value {
    let mut object = service("shop/web", "web");
    object["metadata"]["annotations"] = annotations;
    object
}

/// The pool that the Service claims from, or the reason why it cannot.
fn choice(objects: impl IntoIterator<Item = Value>) -> Option<String> {
    let desired = work_out(&Fixture::with(objects), &web())?;
    Some(desired.request.map_or_else(|problem| problem.reason.to_owned(), |_| desired.pool.to_string()))
}

fn selecting(name: &str, created: &str) -> Value {
    let mut pool = pool(name, json!({"serviceSelector": {"matchLabels": {"app": "web"}}}));
    pool["metadata"]["creationTimestamp"] = created.into();
    pool
}

#[test]
fn a_service_that_asks_for_nothing_has_no_claim() {
    assert_eq!(choice([pool("edge", json!({})), service("shop/web", "web")]), None);
}

#[test]
fn an_annotation_wins_over_a_selector_and_the_oldest_selector_over_the_rest() {
    let pools = || [selecting("a", "2026-02-01T00:00:00Z"), selecting("b", "2026-01-01T00:00:00Z")].into_iter();
    assert_eq!(choice(pools().chain([service("shop/web", "web")])).unwrap(), "b");
    assert_eq!(choice(pools().chain([annotated(json!({"berth.dev/pool": " a "}))])).unwrap(), "a");
}

#[test]
fn berths_class_needs_no_annotation_while_only_one_pool_admits_it() {
    let mut classed = service("shop/web", "web");
    classed["spec"]["loadBalancerClass"] = api::LOAD_BALANCER_CLASS.into();
    let closed = pool("closed", json!({"namespaces": ["other"]}));
    assert_eq!(choice([pool("a", json!({})), closed, classed.clone()]).unwrap(), "a");
    assert_eq!(choice([pool("a", json!({})), pool("b", json!({})), classed]).unwrap(), "UnknownPool");
}

#[test]
fn a_pool_that_cannot_be_used_gives_its_reason() {
    let with = |fields| choice([pool("edge", fields), annotated(json!({"berth.dev/pool": "edge"}))]).unwrap();
    assert_eq!(with(json!({"namespaces": ["other"]})), "NamespaceNotAllowed");
    assert_eq!(with(json!({"driver": {"fake": {}}})), "InvalidPool");
    assert_eq!(with(json!({"targetType": "NodePort"})), "NoNodePort");
    assert_eq!(choice([annotated(json!({"berth.dev/pool": "edge"}))]).unwrap(), "UnknownPool");
}

#[test]
fn ready_pods_of_the_selector_are_backends_and_a_terminating_one_is_marked() {
    let mut unready = pod("shop/unready", "web");
    let mut leaving = pod("shop/leaving", "web");
    unready["status"]["conditions"] = json!([]);
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    let claiming = annotated(json!({"berth.dev/pool": "edge"}));
    let others = [pod("shop/other", "db"), pod("elsewhere/a", "web"), unready, leaving];
    let fixture = Fixture::with([pool("edge", json!({})), claiming, pod("shop/a", "web")].into_iter().chain(others));

    let subject = web();
    let all = Pools::default().desired(&fixture.reader(&subject), &subject, Seen::new("a test"));
    let [Desired::Claim(_, Some(desired), _)] = &all[..] else { panic!("{all:?}") };
    let specs = desired.backends.iter().flat_map(|backends| backends.wanted.iter());
    let pods = specs.map(|(target, spec)| match &**target {
        Target::Pod { pod, port: 8080, .. } => (pod.name(), spec.terminating),
        other => panic!("{other:?}"),
    });
    assert_eq!(pods.collect::<Vec<_>>(), [("a", false), ("leaving", true)]);
}

#[test]
fn a_dual_stack_pod_is_registered_in_the_pools_family_or_else_in_its_services() {
    let mut dual = pod("shop/a", "web");
    dual["status"]["podIPs"] = json!([{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]);
    let address = |driver: Value, families: Value| {
        let mut claiming = annotated(json!({"berth.dev/pool": "edge"}));
        claiming["spec"]["ipFamilies"] = families;
        let fixture = Fixture::with([pool("edge", driver), claiming, dual.clone()]);
        let subject = web();
        let desired = super::claim::desired(&fixture.reader(&subject), &subject).unwrap();
        let berth_actors::model::Target::Pod { ip, .. } = &**desired.backends[0].wanted.targets().next().unwrap()
        else {
            panic!()
        };
        ip.to_string()
    };
    assert_eq!(address(json!({}), json!(["IPv4", "IPv6"])), "10.0.0.1");
    assert_eq!(address(json!({}), json!(["IPv6"])), "fd00::1");
    assert_eq!(address(json!({"driver": {"service": {"ipFamily": "IPv6"}}}), json!(["IPv4"])), "fd00::1");
    assert_eq!(address(json!({"driver": {"service": {}}}), json!(["IPv6"])), "10.0.0.1");
}

#[test]
fn the_generated_claim_says_what_the_annotations_do() {
    let claiming = annotated(json!({
        api::POOL_ANNOTATION: "east, west", api::PORTS_ANNOTATION: "80",
        api::ADDRESS_ANNOTATION: "203.0.113.7", api::SOURCE_RANGES_ANNOTATION: "10.0.0.0/8",
    }));
    let fixture = Fixture::with([pool("east", json!({})), pool("west", json!({})), claiming]);
    let expected = json!({
        "pool": "east", "alsoPools": ["west"], "target": {"kind": "Service", "name": "web"},
        "ports": [{"port": 80, "protocol": "TCP"}], "address": "203.0.113.7",
        "listener": {"sourceRanges": ["10.0.0.0/8"]},
    });
    assert_eq!(work_out(&fixture, &web()).unwrap().generated_spec(), serde_json::from_value(expected).unwrap());
}

/// The source ranges of a hand-written claim's port, or the reason why it has none.
fn ranges(pool_ranges: &[&str], claim_ranges: &[&str], service: Value) -> String {
    let spec = json!({"pool": "edge", "target": {"kind": "Service", "name": "web"}, "listener": {"sourceRanges": claim_ranges}});
    let claim = json!({"kind": "PortClaim", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec});
    let fixture = Fixture::with([pool("edge", json!({"listener": {"sourceRanges": pool_ranges}})), claim, service]);
    let subject = PORT_CLAIMS.object("shop", "web");
    match work_out(&fixture, &subject).unwrap().request {
        Ok(request) => request.ports[0].settings.source_ranges.to_string(),
        Err(problem) => problem.reason.to_owned(),
    }
}

#[test]
fn a_port_admits_only_clients_that_its_pool_claim_and_service_all_admit() {
    let by_annotation = |ranges: &str| annotated(json!({api::KUBERNETES_RANGES_ANNOTATION: ranges}));
    let mut by_both = by_annotation("192.0.2.0/24");
    by_both["spec"]["loadBalancerSourceRanges"] = json!([" 10.1.0.0/16"]);
    assert_eq!(ranges(&[], &[], by_annotation(" 10.1.0.0/16, 10.2.0.0/16")), "10.1.0.0/16,10.2.0.0/16");
    assert_eq!(ranges(&[], &[], by_both.clone()), "10.1.0.0/16");
    assert_eq!(ranges(&["10.0.0.0/8"], &[], by_both.clone()), "10.1.0.0/16");
    assert_eq!(ranges(&[], &["10.1.2.0/24", "192.0.2.0/24"], by_both.clone()), "10.1.2.0/24");
    assert_eq!(ranges(&[], &["192.0.2.0/24"], by_both), "SourceRangeNotAllowed");
    assert_eq!(ranges(&["10.0.0.0/8"], &[], by_annotation("0.0.0.0/1,128.0.0.0/1")), "10.0.0.0/8");
    assert_eq!(ranges(&[], &[], by_annotation("::/0")), "::/0");
    assert_eq!(ranges(&[], &[], by_annotation("everyone")), "InvalidSpec");
    assert_eq!(ranges(&[], &[], by_annotation(" ")), "");
    assert_eq!(ranges(&["10.0.0.0/8"], &[], by_annotation("10.1.0.0/16,192.168.0.0/16")), "10.1.0.0/16");
    assert_eq!(ranges(&["10.0.0.0/8"], &["0.0.0.0/0"], by_annotation("")), "10.0.0.0/8");
    assert_eq!(ranges(&["10.0.0.0/8"], &["192.0.2.0/24"], by_annotation("")), "SourceRangeNotAllowed");
}

#[test]
fn berths_own_annotation_is_read_as_people_type_it_and_no_slip_leaves_a_port_open() {
    let own = |key: &str, text: &str| {
        let service = annotated(json!({api::POOL_ANNOTATION: "edge", key: text}));
        let claim = work_out(&Fixture::with([pool("edge", json!({})), service]), &web()).unwrap();
        let (OwnRanges::Exactly(ranges) | OwnRanges::AtMost(ranges)) = claim.ranges.clone().unwrap();
        (ranges.to_string(), claim.request.as_ref().err().map(|problem| problem.reason))
    };
    let key = api::SOURCE_RANGES_ANNOTATION;
    for text in [
        "10.1.0.0/16,192.0.2.7",
        " 10.1.2.3/16\n192.0.2.7/32,\n",
        "10.1.0.0/16，192.0.2.7",
        r#"["10.1.0.0/16", "192.0.2.7"]"#,
    ] {
        assert_eq!(own(key, text), ("10.1.0.0/16,192.0.2.7/32".into(), None), "{text}");
    }
    let refused = |ranges: &str| (ranges.to_owned(), Some("InvalidAnnotation"));
    assert_eq!(own(key, ""), refused("0.0.0.0/32"));
    assert_eq!(own(key, "10.0.0.0/33"), refused("0.0.0.0/32"));
    assert_eq!(own(key, "10.0.0.0/8,office"), refused("10.0.0.0/8"));
    assert_eq!(own("berth.dev/sourceRanges", "10.0.0.0/8"), refused("10.0.0.0/8"));
}

/// `BERTH_FUZZ=n` tries that many Services.
#[test]
fn fuzzed_annotations_give_a_problem_or_a_request_within_the_limits() {
    let rounds = std::env::var("BERTH_FUZZ").map_or(3000, |rounds| rounds.parse().unwrap());
    let pieces =
        "80|0|1|999|65535|65536|-|/|UDP|tcp|SCTP|,|;| |\n|web|é|+|true|10.0.0.0/8|::/0|/33|99999999999999999999";
    let pieces: Vec<_> = pieces.split('|').collect();
    let mut fixture = Fixture::with([pool("edge", json!({}))]);
    let mut served = 0;
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut object, subject) = if rng.bool() {
            (service("shop/web", "web"), web())
        } else {
            (pod("shop/web", "web"), PODS.object("shop", "web"))
        };
        let key =
            rng.choice([api::PORTS_ANNOTATION, api::EXACT_PORTS_ANNOTATION, api::SOURCE_RANGES_ANNOTATION]).unwrap();
        let text: String = (0..rng.usize(..7)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        object["metadata"]["annotations"] = json!({api::POOL_ANNOTATION: "edge", key: text});
        fixture.put(object);
        if let Ok(request) = work_out(&fixture, &subject).unwrap().request {
            let distinct: std::collections::BTreeSet<_> = request.ports.iter().map(|port| &port.wanted).collect();
            assert!((1..=1000).contains(&request.ports.len()) && distinct.len() == request.ports.len(), "{text:?}");
            assert!(distinct.iter().all(|key| key.port != 0), "{text:?}");
            served += 1;
        }
    }
    assert!(0 < served && served < rounds);
}

/// What a Service with the ports 53 for both protocols, `http` on 80 and 7000 to 7002 asks for with `berth.dev/ports`.
fn picked(typed: &str) -> Result<String, String> {
    let mut service = annotated(json!({"berth.dev/pool": "“Edge”，", "berth.dev/ports": typed}));
    let plain = [53, 7000, 7001, 7002].map(|number| json!({"port": number}));
    let others = [json!({"name": "http", "port": 80}), json!({"name": "dns", "port": 53, "protocol": "UDP"})];
    service["spec"]["ports"] = plain.into_iter().chain(others).collect();
    let desired = work_out(&Fixture::with([pool("edge", json!({})), service]), &web()).unwrap();
    let request = desired.request.map_err(|problem| problem.message)?;
    let ports = request.ports.iter().map(|port| format!("{}:{}", port.exact.unwrap_or(0), port.wanted));
    Ok(ports.collect::<Vec<_>>().join(" "))
}

#[test]
fn ports_are_picked_alike_however_they_are_typed() {
    for typed in [
        "8080:http, 53/UDP, 17000-17001:7000-7001",
        "8080:80;dns;17000:7000-7001;",
        "８０８０：ＨＴＴＰ，５３／ｕｄｐ、17000～17001：7000－7001",
        "[\"8080: http\", \"dns/udp\", \"17000 - 17001 : 7000 – 7001\"]",
        "- 8080:80/tcp\r\n- 53 / UDP\r\n- 17000:7000\r\n- 17001:7001\r\n- dns\r\n",
    ] {
        assert_eq!(picked(typed).unwrap(), "8080:80/TCP 0:53/UDP 17000:7000/TCP 17001:7001/TCP", "{typed}");
    }
    assert_eq!(picked("5353:53").unwrap(), "5353:53/TCP 5353:53/UDP");
}

#[test]
fn a_pick_that_cannot_be_followed_names_its_cause() {
    for (typed, cause) in [
        ("80:8080", "the public number has to come first"),
        ("8080:80, 8081:http", "port 80/TCP is listed twice"),
        ("8080:80, 8080:7000", "ports 80 and 7000 both ask for 8080/TCP"),
        ("17000-17001:7000-7002", "differ in length"),
        ("65535:7000-7001", "runs past 65535"),
        ("53/UDP:53", "the protocol has to come last"),
        ("http/UDP", "no port named \"http\" for UDP"),
        ("0:80", "is not a port from 1 to 65535"),
        ("1:2:80", "is not a port from 1 to 65535"),
        ("8080:", "is not a port from 1 to 65535"),
    ] {
        let refusal = picked(typed).unwrap_err();
        assert!(refusal.contains(cause), "{typed}: {refusal}");
    }
}

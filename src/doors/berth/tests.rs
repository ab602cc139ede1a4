//! Objects in, wishes out.

use berth_actors::model::ObjectRef;
use serde_json::{Value, json};

use super::claim::intent;
use super::*;
use crate::reconcile::sources::fixture::{Fixture, pod, pool, service};

fn web() -> ObjectRef {
    SERVICES.object("shop", "web")
}

fn annotated(annotations: Value) -> Value {
    let mut object = service("shop/web", "web");
    object["metadata"]["annotations"] = annotations;
    object
}

/// The pool that the Service claims from, or the reason why it cannot.
fn choice(objects: impl IntoIterator<Item = Value>) -> Option<String> {
    let (fixture, subject) = (Fixture::with(objects), web());
    let intent = intent(&fixture.reader(&subject), &subject)?;
    Some(intent.request.map_or_else(|problem| problem.reason.to_owned(), |_| intent.spec.pool))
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
fn only_ready_pods_of_the_selector_are_backends() {
    let (mut unready, mut leaving) = (pod("shop/unready", "web"), pod("shop/leaving", "web"));
    unready["status"]["conditions"] = json!([]);
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    let claiming = annotated(json!({"berth.dev/pool": "edge"}));
    let others = [pod("shop/other", "db"), pod("elsewhere/a", "web"), unready, leaving];
    let fixture = Fixture::with([pool("edge", json!({})), claiming, pod("shop/a", "web")].into_iter().chain(others));

    let subject = web();
    let wishes = Pools.wishes(&fixture.reader(&subject), &subject, Seen::new("a test"));
    let [Wish::Claim(_, Some(wish), _)] = &wishes[..] else { panic!("{wishes:?}") };
    let targets: Vec<_> = wish.backends.iter().flat_map(|backends| backends.members.keys()).collect();
    let [target] = &targets[..] else { panic!("{targets:?}") };
    assert!(matches!(&***target, berth_actors::model::Target::Pod { pod, port: 8080, .. } if pod.name() == "a"));
}

#[test]
fn a_dual_stack_pod_is_registered_in_the_pools_family_or_else_in_its_services() {
    let mut dual = pod("shop/a", "web");
    dual["status"]["podIPs"] = json!([{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]);
    let address = |driver: Value, families: Value| {
        let mut claiming = annotated(json!({"berth.dev/pool": "edge"}));
        claiming["spec"]["ipFamilies"] = families;
        let (fixture, subject) = (Fixture::with([pool("edge", driver), claiming, dual.clone()]), web());
        let wish = super::claim::wish(&fixture.reader(&subject), &subject).unwrap();
        let berth_actors::model::Target::Pod { ip, .. } = &**wish.backends[0].members.keys().next().unwrap() else {
            panic!()
        };
        ip.to_string()
    };
    assert_eq!(address(json!({}), json!(["IPv4", "IPv6"])), "10.0.0.1");
    assert_eq!(address(json!({}), json!(["IPv6"])), "fd00::1");
    assert_eq!(address(json!({"driver": {"service": {"ipFamily": "IPv6"}}}), json!(["IPv4"])), "fd00::1");
    assert_eq!(address(json!({"driver": {"service": {}}}), json!(["IPv6"])), "10.0.0.1");
}

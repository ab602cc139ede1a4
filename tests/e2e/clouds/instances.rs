//! Creating, finding and deleting instances, on all three clouds.

use std::sync::Arc;
use std::time::Duration;

use berth::Capabilities;
use berth::api::{AlibabaSpec, HuaweiSpec, TencentSpec};
use berth::drivers::tencent::Tencent;
use berth_actors::model::balancer::{Failure, FailureKind, Kind, Op, Outcome};
use berth_actors::model::{ListenerKey, Protocol};
use futures::future::join_all;
use serde_json::json;

use super::bench::{Bench, driver, map, plain_request, spec, tcp};
use super::stand_in::{Cloud, Fault};
use crate::support::{apply, on_the_rig};

const CREATE: &str = "CreateLoadBalancer";

async fn on_every_cloud(test: impl AsyncFn(Bench)) {
    join_all(
        [Cloud::Tencent, Cloud::Alibaba, Cloud::Huawei].map(|cloud| test(Bench::new(cloud, plain_request(cloud)))),
    )
    .await;
}

#[apply(on_the_rig)]
async fn a_lost_reply_never_makes_a_second_instance() {
    for fault in [Fault::LoseReply, Fault::Garble] {
        on_every_cloud(async |mut bench| {
            bench.cloud.account().inject(CREATE, fault);
            bench.fails(Op::CreateBalancer, "no usable answer").await;
            bench.driver = driver(&bench.cloud, &bench.cluster);
            assert_eq!(bench.create().await["address"], bench.instance().address);
            assert_eq!(bench.cloud.account().instances.len(), 1);
        })
        .await;
    }
}

#[apply(on_the_rig)]
async fn an_order_that_is_not_listed_yet_is_neither_repeated_nor_forgotten() {
    on_every_cloud(async |bench| {
        bench.cloud.account().inject(CREATE, Fault::LoseReply);
        bench.fails(Op::CreateBalancer, "no usable answer").await;
        let mut unlisted = bench.instance();
        {
            let instance = &mut bench.cloud.account().instances[0];
            instance.tags.clear();
            instance.request["description"].take();
        }
        assert!(matches!(bench.attempt(Op::DeleteBalancer).await, Outcome::Running { .. }));
        bench.attempt(Op::CreateBalancer).await;
        assert_eq!(bench.cloud.account().instances.len(), 1);

        std::mem::swap(&mut bench.cloud.account().instances[0], &mut unlisted);
        bench.done(Op::DeleteBalancer).await;
        assert!(bench.cloud.account().instances.is_empty());
    })
    .await;
}

#[apply(on_the_rig)]
async fn only_a_marked_instance_without_foreign_listeners_is_deleted() {
    on_every_cloud(async |mut bench| {
        let foreign = bench.cloud.account().add_instance("by-hand").id.clone();
        bench.done(Op::DeleteBalancer).await;
        bench.balancer.handle = Some(Arc::new(map([("id", &foreign)])));
        bench.done(Op::DeleteBalancer).await;
        assert_eq!(bench.cloud.account().writes(), 0);

        let id = bench.create().await["id"].clone();
        bench.cloud.account().add_listener(&id, "TCP", 22);
        bench.fails(Op::DeleteBalancer, "on port 22").await;
        bench.cloud.account().instance(&id).listeners.clear();
        bench.cloud.account().instance(&id).is_protected = true;
        bench.done(Op::DeleteBalancer).await;
        bench.done(Op::DeleteBalancer).await;
        assert_eq!(bench.instance().id, foreign);
        bench.fails(Op::TakeInventory, "has no instance").await;
    })
    .await;
}

#[apply(on_the_rig)]
async fn a_survey_reads_every_page_through_throttling() {
    on_every_cloud(async |mut bench| {
        let id = bench.create().await["id"].clone();
        let keys: Vec<_> = (1..=5).map(tcp).chain([ListenerKey::new(5, Protocol::Udp)]).collect();
        {
            let mut account = bench.cloud.account();
            account.limits.page = 2;
            keys.iter().for_each(|key| _ = account.add_listener(&id, &key.protocol.to_string(), key.port));
            account.inject("DescribeLoadBalancers", Fault::Throttle);
            account.inject("ListLoadBalancers", Fault::Throttle);
        }
        let inventory = bench.survey().await;
        assert_eq!(inventory.address, Some(bench.instance().address));
        assert!(inventory.listeners.keys().eq(&keys) && inventory.listeners.values().all(|listed| !listed.marked));
    })
    .await;
}

#[apply(on_the_rig)]
async fn credentials_rotate_and_refusals_name_the_cause_but_no_secret() {
    on_every_cloud(async |mut bench| {
        bench.cloud.account().token = Some("dummy-token".into());
        *bench.cluster.secret.lock() = bench.cloud.credentials();
        bench.cloud.account().key_secret = "dummy-rotated".into();
        let message = bench.fails(Op::CreateBalancer, "ignature").await;
        assert!(!message.contains("dummy"), "{message}");

        bench.cluster.secret.lock().remove("accessKeySecret");
        bench.fails(Op::CreateBalancer, "Secret keys: accessKeySecret is missing").await;
        bench.cluster.secret.lock().insert("accessKeySecret".into(), "dummy-rotated\n".into());
        bench.cloud.account().limits.instances = 0;
        bench.fails(Op::CreateBalancer, "CreateLoadBalancer was refused").await;
        bench.cloud.account().limits.instances = 1;
        bench.create().await;
    })
    .await;
}

#[apply(on_the_rig)]
async fn only_tencent_has_listeners() {
    for cloud in [Cloud::Alibaba, Cloud::Huawei] {
        Bench::existing(cloud).0.fails(Op::CreateListener(tcp(80)), "use mode Delegate or InPlace").await;
    }
}

#[apply(on_the_rig)]
async fn a_bad_spec_is_refused() {
    let (bench, _) = Bench::existing(Cloud::Tencent);
    let error = |spec| Tencent::new(spec, bench.cluster.clone()).err().unwrap();
    assert!(error(TencentSpec { region: "a/b".into(), ..spec(&bench.cloud) }).contains("region"));
    for endpoint in ["ftp://127.0.0.1", "127.0.0.1/v3", "http://user@127.0.0.1", ""] {
        assert!(error(TencentSpec { endpoint: Some(endpoint.into()), ..spec(&bench.cloud) }).contains("endpoint"));
    }
}

#[apply(on_the_rig)]
async fn tencent_orders_again_after_a_failed_delivery() {
    let request =
        json!({"loadBalancerType": "open", "ProjectId": "7", "DynamicVip": "true", "region": "x", "Number": 3});
    let mut bench = Bench::new(Cloud::Tencent, request);
    bench.cloud.account().limits.creation_time = Duration::from_millis(500);
    bench.cloud.account().inject(CREATE, Fault::FailTask);
    bench.fails(Op::CreateBalancer, "the task failed").await;
    let handle = bench.create().await;
    let instance = bench.instance();
    assert_eq!(handle["address"], format!("{}.clb.example", instance.id));
    assert_eq!(
        instance.tags,
        map([("berth-cluster", "cluster-1"), ("berth-id", "creation-1"), ("berth-pool", "games")])
    );
    assert!(instance.request["Number"].is_null());
    let annotations = spec::<TencentSpec>(&bench.cloud).annotations(&handle);
    assert_eq!(annotations[spec::<TencentSpec>(&bench.cloud).id_annotations()[0]], instance.id);
}

#[apply(on_the_rig)]
async fn tencent_finds_an_instance_by_its_exact_name() {
    let mut bench = Bench::new(
        Cloud::Tencent,
        json!({"LoadBalancerType": "OPEN", "LoadBalancerName": "edge", "AdoptByName": true}),
    );
    bench.cloud.account().limits.page = 2;
    for name in ["edge-1", "edge-2", "my-edge"] {
        bench.cloud.account().add_instance(name);
    }
    let id = bench.create().await["id"].clone();
    assert_eq!((bench.instance().name.as_str(), bench.instance().request.get("AdoptByName")), ("edge", None));

    bench.cloud.account().instance(&id).tags.clear();
    assert_eq!(bench.create().await["id"], id);
    bench.done(Op::DeleteBalancer).await;
    bench.cloud.account().instance(&id).is_public = false;
    bench.fails(Op::CreateBalancer, "has the network type INTERNAL, not OPEN").await;
    assert_eq!(bench.cloud.account().writes(), 1);

    bench.balancer.handle = Some(Arc::new(map([("name", "edge")])));
    assert_eq!(bench.survey().await.address, Some(bench.instance().address));
    bench.listen(&tcp(80), map([])).await;
    bench.balancer.handle = Some(Arc::new(map([("name", "edg")])));
    bench.fails(Op::TakeInventory, "is named edg").await;
}

#[apply(on_the_rig)]
async fn alibaba_takes_an_older_files_request() {
    let request = json!({
        "RegionId": "cn-hangzhou", "addresstype": "internet", "Bandwidth": 10, "AutoPay": true, "Address": "192.168.XX.XX",
        "LoadBalancerName": "lb-bp1o94dp5i6ea****", "VSwitchId": "vsw-1", "Tag": [{"Key": "team", "Value": "a b/*~"}],
    });
    let mut bench = Bench::new(Cloud::Alibaba, request);
    let handle = bench.create().await;
    let instance = bench.instance();
    assert!(instance.is_public && instance.name.starts_with("lb-bp1o94dp5i6ea-"));
    assert_eq!((instance.tags["team"].as_str(), instance.tags.len()), ("a b/*~", 4));
    let annotations = spec::<AlibabaSpec>(&bench.cloud).annotations(&handle);
    assert!(annotations.values().eq(["true", &instance.id]));
}

#[apply(on_the_rig)]
async fn huawei_releases_only_a_public_ip_that_it_bought() {
    let publicip = json!({"network_type": "5_bgp", "bandwidth": {"size": "10"}});
    for (request, class) in [
        (json!({"loadbalancer": {"vip_subnet_id": "subnet-1", "publicip": publicip}, "region": "x"}), "union"),
        (json!({"availability_zone_list": ["a"], "publicip": publicip}), "performance"),
        (json!({"availability_zone_list": ["a"], "publicip_ids": ["eip-mine"]}), "performance"),
    ] {
        let mut bench = Bench::new(Cloud::Huawei, request);
        bench.cloud.account().public_ips.insert("eip-mine".into(), "203.0.113.200".into());
        if class == "union" {
            bench.cloud.account().inject("CreatePublicip", Fault::LoseReply);
            bench.fails(Op::CreateBalancer, "CreatePublicip").await;
        }
        let handle = bench.create().await;
        assert!(handle["address"].starts_with("203.0.113."));
        let annotations = spec::<HuaweiSpec>(&bench.cloud).annotations(&handle);
        assert_eq!(annotations, map([("kubernetes.io/elb.id", &handle["id"]), ("kubernetes.io/elb.class", class)]));
        bench.done(Op::DeleteBalancer).await;
        assert!(bench.cloud.account().public_ips.keys().eq(["eip-mine"]));
    }
}

#[apply(on_the_rig)]
async fn huawei_refuses_an_entry_with_the_wrong_class() {
    let (mut bench, id) = Bench::existing(Cloud::Huawei);
    bench.survey().await;
    bench.cloud.account().instance(&id).is_dedicated = true;
    bench.fails(Op::TakeInventory, "class: dedicated").await;
    bench.balancer.handle = Some(Arc::new(map([("id", &id), ("class", "dedicated")])));
    bench.survey().await;
}

#[apply(on_the_rig)]
async fn an_order_that_cannot_end_well_is_not_sent() {
    let prepaid = json!({"availability_zone_list": ["a"], "prepaid_options": {"period_type": "month"}});
    for (cloud, request, cause) in
        [(Cloud::Huawei, prepaid, "prepaid_options"), (Cloud::Alibaba, json!({"addressipversion": "IPv6"}), "IPv6")]
    {
        let bench = Bench::new(cloud, request);
        bench.fails(Op::CreateBalancer, cause).await;
        assert_eq!(bench.cloud.account().writes(), 0);
    }
    let (bench, id) = Bench::existing(Cloud::Alibaba);
    bench.cloud.account().instance(&id).request = json!({"AddressIPVersion": "ipv6"});
    bench.fails(Op::TakeInventory, "IPv6").await;
}

#[apply(on_the_rig)]
async fn huawei_waits_after_a_restart_for_an_order_that_was_under_way() {
    let mut bench = Bench::new(Cloud::Huawei, plain_request(Cloud::Huawei));
    bench.balancer.failure =
        Some(Failure { kind: FailureKind::Running, message: "still creating".into(), attempts: 1, since: 0 });
    assert!(matches!(bench.attempt(Op::CreateBalancer).await, Outcome::Running { .. }));
    assert_eq!(bench.cloud.account().writes(), 0);
}

#[apply(on_the_rig)]
async fn alibaba_takes_a_pool_whose_name_it_reserves() {
    let mut bench = Bench::new(Cloud::Alibaba, plain_request(Cloud::Alibaba));
    Arc::make_mut(&mut bench.balancer.spec).kind = Kind::Pooled("aliyun-prod".into());
    bench.create().await;
    assert_eq!(bench.instance().tags["berth-pool"], "pool-aliyun-prod");
    bench.done(Op::DeleteBalancer).await;
    assert!(bench.cloud.account().instances.is_empty());
}

#[apply(on_the_rig)]
async fn tencent_publishes_the_public_ip_of_a_private_instance() {
    let (mut bench, id) = Bench::existing(Cloud::Tencent);
    bench.cloud.account().instance(&id).is_public = false;
    assert_eq!(bench.survey().await.address, Some(bench.instance().address));
    bench.cloud.account().public_ips.insert("eip-1".into(), "203.0.113.9".into());
    bench.cloud.account().instance(&id).public_ip = Some("eip-1".into());
    assert_eq!(bench.survey().await.address.unwrap(), "203.0.113.9");

    // An outage of that API changes no address, and a key without the right still works.
    bench.cloud.account().inject("DescribeAddresses", Fault::Garble);
    bench.fails(Op::TakeInventory, "DescribeAddresses").await;
    bench.cloud.account().inject("DescribeAddresses", Fault::Refuse("UnauthorizedOperation"));
    assert_eq!(bench.survey().await.address, Some(bench.instance().address));

    bench.balancer.address = Some("203.0.113.9".into());
    for code in ["ServiceUnavailable", "UnauthorizedOperation"] {
        bench.cloud.account().inject("DescribeAddresses", Fault::Refuse(code));
        assert_eq!(bench.survey().await.address.unwrap(), "203.0.113.9");
    }
    bench.cloud.account().instance(&id).public_ip = None;
    assert_eq!(bench.survey().await.address, Some(bench.instance().address));
}

//! The real engine and log on the Tencent stand-in: how many instances and writes things take.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use berth_actors::model::pool::PoolSpec;
use berth_actors::model::{BackendSpec, DesiredPort, ObjectRef, Owner, Protocol, Request, Seen, Seq};
use berth_actors::runtime::{Engine, Journal, Observer, View};
use berth_actors::{
    Commit, Desired, DesiredBackends, DesiredClaim, DesiredPool, Mail, POOL_KIND, State, recovery, replay,
};
use berth_sandbox::wait_for;
use berth_store::Log;

use super::bench::{Bench, driver, plain_request, pod};
use super::stand_in::{Cloud, Fault};

/// Stands in for the cluster, which has a copy of each change at once.
#[derive(Default)]
struct Publisher(OnceLock<Engine>);

impl Observer for Publisher {
    fn committed(&self, commit: &Commit) {
        if let (State::Balancer(balancer), Some(engine)) = (&commit.state, self.0.get()) {
            engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
        }
    }
}

/// Runs an engine until `test` ends, then drops it with all its calls in flight, as a kill would.
fn run(bench: &Bench, folder: &Path, services: Vec<Desired>, test: impl AsyncFnOnce(&Engine, &View)) {
    let log = Log::open(folder, "cluster-1").unwrap().log;
    let world = replay::world_at(&log.archive(), Seq::MAX).unwrap();
    let journal = Journal::new(log.clone(), world.clone(), world.epoch + 1, 0);
    let start = recovery::Start { cluster: "cluster-1".into(), ..Default::default() };
    journal.append(|batch, world| drop(recovery::begin(world, batch, start)));
    actix::System::new().block_on(async {
        let (view, publisher) = (Arc::new(View::default()), Arc::new(Publisher::default()));
        let engine = Engine::start(journal, view.clone(), driver(&bench.cloud, &bench.cluster), publisher.clone());
        publisher.0.get_or_init(|| engine.clone());
        let parameters = plain_request(Cloud::Tencent).to_string();
        let pool = DesiredPool::Spec(Arc::new(PoolSpec { create_max: Some(40), parameters, ..PoolSpec::default() }));
        let listed = Desired::Listed([POOL_KIND, "service"].map(Into::into).into());
        engine.set_desired(
            services.into_iter().chain([Desired::Pool("games".into(), Some(pool), Seen::default()), listed]).collect(),
        );
        for balancer in world.balancers.values() {
            engine.tell(balancer.name.clone(), Mail::Published(balancer.stamp));
        }
        test(&engine, &view).await;
    });
    log.close().wait_blocking().unwrap();
}

fn service(number: usize, ports: &[u16], pod_ips: impl Iterator<Item = String>) -> Desired {
    let claim = ObjectRef::new("service", "games", &format!("game-{number}"));
    let owner = Owner { claim: claim.clone(), uid: number.to_string(), target: None };
    let ports: Vec<_> = ports.iter().map(|port| DesiredPort::new(*port, Protocol::Tcp)).collect();
    let members = Arc::new(pod_ips.map(|ip| (Arc::new(pod(&ip)), BackendSpec::default())).collect());
    let backends = vec![DesiredBackends { pool: "games".into(), port: ports[0].clone(), wanted: members }];
    let requests = vec![("games".into(), Arc::new(Request::new(owner, number as i64, ports)))];
    Desired::Claim(claim, Some(DesiredClaim { requests, backends, ..DesiredClaim::default() }), Seen::default())
}

#[test]
fn five_hundred_services_make_twenty_balancers_through_a_crash() {
    let (bench, folder) = (Bench::new(Cloud::Tencent, Default::default()), tempfile::tempdir().unwrap());
    let services = || (0..500).map(|number| service(number, &[80, 443], std::iter::empty())).collect();
    for fault in [Fault::LoseReply, Fault::Garble] {
        bench.cloud.account().inject("CreateLoadBalancer", fault);
    }
    run(&bench, folder.path(), services(), async |_, view| {
        let is_under_way = async || {
            ensure!(bench.cloud.account().instances.len() >= 8);
            Ok(())
        };
        wait_for("some instances", is_under_way).await.unwrap();
        assert!(view.balancers().iter().any(|balancer| balancer.handle.is_none()));
    });
    run(&bench, folder.path(), services(), async |_, view| {
        let all_serve = async || {
            let balancers = view.balancers();
            let serving =
                balancers.iter().flat_map(|it| it.reservations.keys().filter(|claim| it.is_serving(claim))).count();
            ensure!(serving == 500, "{serving} do");
            Ok(())
        };
        wait_for("every Service to serve", all_serve).await.unwrap();
    });
    let account = bench.cloud.account();
    println!("{} writes, refusals: {:?}", account.writes(), account.refusals());
    assert_eq!(account.instances.iter().map(|instance| instance.listeners.len()).collect::<Vec<_>>(), [50; 20]);
}

#[test]
fn replacing_a_thousand_pods_takes_few_writes() {
    let (bench, folder) = (Bench::new(Cloud::Tencent, Default::default()), tempfile::tempdir().unwrap());
    // Ten Services of 100 pods, of which the first `replaced` have moved from 10.1 to 10.2.
    let services = |replaced: usize| {
        let ips =
            move |number| (0..100).map(move |pod| format!("10.{}.{number}.{pod}", 1 + usize::from(pod < replaced)));
        (0..10).map(|number| service(number, &[80], ips(number))).collect()
    };
    let all_are_in = async |prefix: &str| {
        let check = async || {
            let account = bench.cloud.account();
            let listeners = account.instances.iter().flat_map(|instance| &instance.listeners);
            let targets: Vec<_> = listeners.flat_map(|listener| &listener.targets).collect();
            ensure!(targets.len() == 1000 && targets.iter().all(|target| target.ip.starts_with(prefix)));
            Ok(())
        };
        wait_for("1,000 targets", check).await.unwrap();
    };
    run(&bench, folder.path(), services(0), async |engine, view| {
        all_are_in("10.1.").await;
        let before = bench.cloud.account().writes();
        // A rolling update in 100 steps, each recorded before the next.
        for replaced in 1..=100 {
            engine.set_desired(services(replaced));
            let newest = pod(&format!("10.2.9.{}", replaced - 1));
            let is_recorded = async || {
                let listeners = view.balancers()[0].listeners.clone();
                ensure!(listeners.values().flat_map(|it| it.backends.wanted.keys()).any(|held| *held.target == newest));
                Ok(())
            };
            wait_for("a step", is_recorded).await.unwrap();
        }
        all_are_in("10.2.").await;
        let account = bench.cloud.account();
        let writes = account.writes() - before;
        println!("{writes} writes");
        assert!(writes <= 50 && account.instances.len() == 1, "{writes} writes");
        assert!(!account.refusals().contains(&"FailedOperation.ResourceInOperating"));
    });
}

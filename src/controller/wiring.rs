//! Connects the watches, the actors, the drivers and the status writers.

use std::sync::Arc;

use berth_actors::Driver;
use berth_actors::runtime::Engine;
use futures::future::{BoxFuture, try_join_all};
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::connection::Connection;
use super::driver_context::{Requests, connect_drivers};
use super::observer::Observer;
use super::registry::Registry;
use super::start::Begun;
use super::tasks::{Tasks, endless};
use crate::cluster::watch::Watch;
use crate::cluster::{Fence, NAMESPACES, NODES, PODS, SECRETS, SERVICES};
use crate::doors::enforce_shared_lb::Migration;
use crate::drivers::Catalogue;
use crate::reconcile::objects::{Reactor, Shared};
use crate::reconcile::status::{self, Env, Queue};
use crate::reconcile::{DryRun, Metrics};

pub(super) struct Parts {
    pub env: Arc<Env>,
    pub driver: Arc<dyn Driver>,
    catalogue: Arc<Catalogue>,
    requests: Requests,
    reactor: Reactor,
    recovery: Option<String>,
}

/// What may stop the parts from acting.
pub(super) struct Acting {
    pub fence: Fence,
    pub start_again: CancellationToken,
    pub dry_run: Option<Arc<DryRun>>,
}

/// Watches that fill the cache, before anything is decided from it.
pub(super) struct Watches {
    pub reactor: Reactor,
    queue: Arc<Queue>,
}

impl Watches {
    pub fn start(args: &Args, Connection { kube, shared, .. }: &Connection, tasks: &mut Tasks) -> Self {
        let queue = Arc::new(Queue::default());
        let mut reactor = Reactor::new(shared.clone(), queue.clone());
        let template =
            Watch { duration: args.watch_timeout, failing: shared.failing_watches.clone(), ..Watch::new(kube, &PODS) };
        for watch in watches(&mut reactor, shared, &template) {
            tasks.spawn(endless(watch));
        }
        Self { reactor, queue }
    }
}

impl Parts {
    /// Nothing is decided until [`Self::start`].
    pub fn assemble(
        args: &Args,
        Connection { kube, doors, shared, .. }: Connection,
        Begun { journal, entries, provenance, recovery, .. }: Begun,
        Watches { reactor, queue }: Watches,
        Acting { fence, start_again, dry_run }: Acting,
        metrics: Arc<Metrics>,
    ) -> Self {
        let mark = provenance.mark.clone();
        shared.settings.begin_leading(provenance, recovery.is_some());
        let (catalogue, requests) =
            connect_drivers(mark, &journal.world(), &kube, &shared, doors.for_drivers, &fence, metrics.clone());
        let inventory_every = Some(args.drift_interval.as_millis() as i64).filter(|millis| *millis > 0);
        let driver = Arc::new(Registry::new(
            catalogue.clone(),
            fence.clone(),
            metrics.clone(),
            dry_run.clone(),
            inventory_every,
        ));
        let observer = Observer {
            shared: shared.clone(),
            catalogue: catalogue.clone(),
            queue: queue.clone(),
            inlet: reactor.inlet(),
            metrics: metrics.clone(),
            dry_run: dry_run.clone(),
            times: Default::default(),
        };
        observer.note_commit(&entries);
        let epoch = journal.world().epoch;
        let log = journal.log().clone();
        let engine = Engine::start(journal, shared.view.clone(), driver.clone(), Arc::new(observer));
        let drivers = catalogue.clone();
        let env = Arc::new(Env {
            inlet: reactor.inlet(),
            kube,
            shared,
            engine,
            log,
            start_again,
            queue,
            fence,
            epoch,
            metrics,
            move_grace: args.move_grace,
            dry_run,
            memory: Default::default(),
            note_service_write: Box::new(move |write| drivers.note_service_write(write)),
        });
        Self { env, driver, catalogue, requests, reactor, recovery }
    }

    /// Waits until every watch has listed, then lets the doors, actors and writers work.
    pub async fn start(self, migration: Option<Migration>, tasks: &mut Tasks) -> anyhow::Result<()> {
        let Self { env, catalogue, requests, mut reactor, recovery, .. } = self;
        let mut listed = reactor.list().await;
        if let Some(migration) = &migration {
            let written = migration.install(&env).await?;
            env.shared.cache.write().count(&written);
            listed.0.extend(written);
        }
        env.shared.settings.doors().for_each(|door| door.resume(&env.engine));
        reactor.open(listed, &env.engine);
        catalogue.start();
        tasks.spawn(endless(requests.serve(env.clone())));
        tasks.spawn(endless(reactor.run(env.engine.clone())));
        tasks.spawn(endless(status::run(env.clone())));
        if let Some(why) = recovery {
            env.metrics.recoveries.inc();
            tokio::spawn(crate::reconcile::copies::announce_recovery(env.clone(), why));
        }
        if let Some(migration) = migration {
            tasks.spawn(endless(migration.start(env.clone()).await));
        }
        try_join_all(env.shared.settings.doors().map(|door| door.clone().start(env.clone()))).await?;
        Ok(())
    }
}

fn watches(reactor: &mut Reactor, shared: &Shared, template: &Watch) -> Vec<BoxFuture<'static, ()>> {
    // Helm's release records are large, and of no use here.
    let secrets = Watch {
        namespace: shared.settings.namespace.clone(),
        field_selector: "type!=helm.sh/release.v1",
        ..template.of(&SECRETS)
    };
    let mut watches = vec![
        reactor.watch(template.of(&PODS), |cluster| &mut cluster.pods),
        reactor.watch(template.of(&SERVICES), |cluster| &mut cluster.services),
        reactor.watch(template.of(&NODES), |cluster| &mut cluster.nodes),
        reactor.watch(template.of(&NAMESPACES), |cluster| &mut cluster.namespaces),
        reactor.watch(secrets, |cluster| &mut cluster.secrets),
    ];
    watches.extend(shared.settings.doors().flat_map(|door| door.watches(reactor, template)));
    watches
}

//! `berth doctor`: every check runs, and each failure says how to mend it. It changes nothing.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_actors::model::Balancer;
use berth_actors::model::balancer::{Kind, Op, Origin, Outcome, Spec};
use berth_actors::{Call, Driver};
use berth_store::{Archive, Error};
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::cluster::lease::Fence;
use crate::cluster::watch::Watch;
use crate::cluster::{self, BALANCERS, Body, Cluster, Kube, LEASES, Object, POOLS, Resource, Table, connect};
use crate::cluster::{PORT_CLAIMS, SECRETS, SERVICES};
use crate::controller::{Api, Args, Doors, Registry, apis, connect_drivers};
use crate::drivers::Catalogue;
use crate::history::{LiveProblem, Severity, own_peers, own_troubles};
use crate::reconcile::Metrics;
use crate::reconcile::report::{DRIVER_FAILING, LISTENER_LOST};
use crate::reconcile::sources::Shared;
use crate::support::print;

const LOW_SPACE_BYTES: u64 = 64 << 20;
const FAULTS_SHOWN: usize = 50;

#[derive(Default)]
struct Findings {
    failures: usize,
}

impl Findings {
    fn report(&mut self, what: &str, outcome: Result<String>) -> Result<()> {
        self.failures += usize::from(outcome.is_err());
        let (mark, text) = outcome.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
        say(mark, what, &text)
    }

    /// What a tenant has to mend is no failure of the installation.
    fn report_faults(&mut self, faults: &[LiveProblem]) -> Result<()> {
        if faults.is_empty() {
            return say("ok", "conditions", "no pool, balancer or claim has a problem");
        }
        let is_failure = |fault: &&LiveProblem| match fault.object {
            Some(_) => [DRIVER_FAILING, LISTENER_LOST].contains(&fault.reason.as_str()),
            None => fault.severity == Severity::Failing,
        };
        let (failures, warnings): (Vec<_>, Vec<_>) = faults.iter().partition(is_failure);
        self.failures += failures.len();
        let marked = failures.into_iter().map(|it| ("FAIL", it)).chain(warnings.into_iter().map(|it| ("warn", it)));
        for (mark, fault) in marked.take(FAULTS_SHOWN) {
            let subject = match (&fault.object, &fault.balancer) {
                (Some(object), _) => object.to_string(),
                (None, Some(balancer)) => format!("balancer/{balancer}"),
                (None, None) => format!("pool/{}", fault.pool.as_deref().unwrap_or_default()),
            };
            say(mark, &subject, &format!("{} ({})", fault.message, fault.reason))?;
        }
        match faults.len().saturating_sub(FAULTS_SHOWN) {
            0 => Ok(()),
            more => say("warn", "conditions", &format!("`berth state` lists {more} more")),
        }
    }
}

fn say(mark: &str, what: &str, text: &str) -> Result<()> {
    print(&format!("{mark:<4}  {what}: {}\n", text.replace(char::is_control, " ")))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut findings = Findings::default();
    let reached = async {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        anyhow::Ok((kube.cluster_id().await?, kube))
    };
    let (cluster, kube) = match reached.await {
        Ok((cluster, kube)) => {
            findings.report("cluster", Ok(format!("{} is cluster {cluster}", kube.server)))?;
            (Some(cluster), Some(kube))
        }
        Err(error) => findings.report("cluster", Err(error)).map(|()| (None, None))?,
    };
    let (data_dir, owner) = (args.data_dir.clone(), cluster.clone());
    findings.report("volume", spawn_blocking(move || check_volume(&data_dir, owner.as_deref())).await?)?;
    let data_dir = args.data_dir.clone();
    if let Some(peers) = spawn_blocking(move || own_peers(&data_dir)).await? {
        let advice = "a lost node would now cost history; read the standby's log lines";
        let outcome = if peers.is_in_step { Ok(peers.summary) } else { Err(anyhow!("{}; {advice}", peers.summary)) };
        findings.report("standby", outcome)?;
    }
    if let Some((cluster, kube)) = cluster.zip(kube) {
        check_cluster(&mut findings, args, kube, cluster).await?;
    }
    Ok(if findings.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_volume(data_dir: &Path, cluster: Option<&str>) -> Result<String> {
    let absolute = std::path::absolute(data_dir)?;
    let nearest = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
    tempfile::tempfile_in(nearest)
        .with_context(|| format!("--data-dir must be a writable folder, and {} is not", nearest.display()))?;
    let space = nix::sys::statvfs::statvfs(nearest)?;
    let free = space.blocks_available() * space.fragment_size();
    ensure!(free >= LOW_SPACE_BYTES, "only {} MiB are free; grow the volume, or lower --retain-size", free >> 20);
    let state = match Archive::open(data_dir) {
        Err(Error::NotAStore(_)) => "holds no log yet".into(),
        Err(Error::Locked(_)) => {
            // Some volumes cannot hold the socket that this asks through.
            if let Some(trouble) = own_troubles(data_dir).unwrap_or_default().first() {
                bail!("the Berth that runs on {} is not ready: {trouble}", data_dir.display());
            }
            "is in use by a running Berth".into()
        }
        opened => {
            let repair = "`berth run` sets damaged files aside and recovers from the cluster";
            let (verified, archive) = opened
                .and_then(|archive| Ok((archive.verify()?, archive)))
                .map_err(|error| anyhow!("{error}; {repair}"))?;
            let owner = &archive.identity().owner;
            ensure!(
                cluster.is_none_or(|cluster| cluster == owner),
                "its log belongs to cluster {owner}; check the kubeconfig, or use an empty folder"
            );
            format!("holds {} sound records", verified.records)
        }
    };
    Ok(format!("{} {state}, with {} MiB free", data_dir.display(), free >> 20))
}

async fn check_cluster(findings: &mut Findings, mut args: Args, kube: Kube, cluster: String) -> Result<()> {
    let namespace = args.cluster.namespace(&kube);
    let chosen = apis::choose(&kube, &args.cluster.apis).await;
    let served = chosen.as_ref().cloned().unwrap_or_default();
    let names: Vec<_> = served.iter().map(Api::to_string).collect();
    findings.report("CRDs", chosen.map(|_| format!("installed for {}", names.join(", "))))?;
    if served.contains(&Api::Pools) {
        let current = crate::controller::check_balancer_crd(&kube).await;
        findings.report("Balancer CRD", current.map(|()| "has every field that this Berth writes".into()))?;
    }
    let permitted = apis::check_permissions(&kube, &served, &namespace).await;
    findings.report("permissions", permitted.map(|()| "this account has all that Berth needs".into()))?;
    findings.report("Lease", check_lease(&kube, &namespace).await)?;
    let doors = Doors::open(&served, &args);
    for door in &doors.all {
        for (what, outcome) in door.examine(&kube).await {
            findings.report(&what, outcome)?;
        }
    }
    if !served.contains(&Api::Pools) {
        return Ok(());
    }

    // As in a dry run, drivers then only look.
    args.dry_run = true;
    let shared = Shared::new(args.settings(namespace.clone(), &doors.all));
    let loaded = async {
        load(&shared, &kube, &SECRETS, &namespace, |cluster| &mut cluster.secrets).await?;
        load(&shared, &kube, &POOLS, "", |cluster| &mut cluster.pools).await?;
        load(&shared, &kube, &PORT_CLAIMS, "", |cluster| &mut cluster.claims).await?;
        load(&shared, &kube, &SERVICES, "", |cluster| &mut cluster.services).await?;
        load(&shared, &kube, &BALANCERS, "", |cluster| &mut cluster.balancers).await
    };
    if let Err(error) = loaded.await {
        return findings.report("pools", Err(error));
    }
    let pools: Vec<_> = shared.cache.read().cluster.pools.iter().cloned().collect();
    let metrics = Metrics::new();
    let (catalogue, _) = connect_drivers(cluster, &kube, &shared, doors.lbcf, &Fence::open(), metrics.clone());
    let registry = Registry::new(catalogue.clone(), Fence::open(), metrics, None, None);
    let checks = pools.iter().map(|pool| check_pool(&shared, &catalogue, &registry, pool));
    let outcomes = futures::future::join_all(checks).await;
    for (pool, outcome) in pools.iter().zip(outcomes) {
        findings.report(&format!("pool {}", pool.meta.name()), outcome)?;
    }
    findings.report_faults(&shared.live_problems())
}

async fn load<T: Body>(
    shared: &Shared,
    kube: &Kube,
    resource: &'static Resource,
    namespace: &str,
    table: impl Fn(&mut Cluster) -> &mut Table<T>,
) -> Result<()> {
    let listed = Watch { namespace: namespace.to_owned(), ..Watch::new(kube, resource) }.list().await;
    table(&mut shared.cache.write().cluster)
        .replace(listed.with_context(|| format!("cannot list {}", resource.plural))?.0);
    Ok(())
}

async fn check_lease(kube: &Kube, namespace: &str) -> Result<String> {
    let lease: Value = kube.get(&LEASES, &LEASES.object(namespace, "berth")).await?.unwrap_or_default();
    Ok(match (lease["spec"]["holderIdentity"].as_str(), lease["spec"]["renewTime"].as_str()) {
        (Some(holder), Some(renewed)) if !holder.is_empty() => format!("held by {holder}, renewed at {renewed}"),
        _ => format!("nobody holds it in {namespace}, so no Berth is running"),
    })
}

/// Lists one of the pool's balancers, which proves the address and the credentials.
async fn check_pool(
    shared: &Shared,
    catalogue: &Catalogue,
    registry: &Registry,
    pool: &Object<cluster::Pool>,
) -> Result<String> {
    let name = pool.meta.name();
    let spec = shared.read(|reader| crate::doors::pool::check(reader, pool));
    let spec = spec.map_err(|problem| anyhow!("{}; run `kubectl edit balancerpool {name}`", problem.message))?;
    let driver = pool.get().context("it cannot be read")?.spec.driver.get().map_err(anyhow::Error::msg)?;
    let statuses: Vec<_> =
        shared.cache.read().cluster.balancers.iter().filter_map(|found| found.get()?.status.clone()).collect();
    let known = statuses.into_iter().filter(|status| status.pool == name).find_map(|status| status.handle);

    let outcome = if let Some(handle) = known.or(spec.existing.first().cloned()) {
        let origin = Origin::Existing { handle: handle.clone() };
        let spec =
            Arc::new(Spec { kind: Kind::Pooled(name.into()), driver: spec.driver.clone(), origin, ..Spec::default() });
        let balancer = Arc::new(Balancer::unrecorded(spec, Some(handle)));
        registry.execute(Call { op: Op::TakeInventory, balancer, attempt: 1 }).await
    } else if let Some(outcome) = catalogue.probe(driver).await {
        outcome
    } else {
        if let Some(secret) = driver.capabilities().secret_name() {
            shared.secret(secret).map_err(|why| anyhow!("{why}; create it"))?;
        }
        return Ok("its spec is sound; the driver was not called, since it has no balancer to list".into());
    };
    match outcome {
        Outcome::Failed { message, .. } => {
            bail!("{message}; check that the driver runs, and the pool's spec.driver and Secret")
        }
        _ => Ok("its driver answers".into()),
    }
}

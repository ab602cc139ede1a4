//! `berth doctor`: every check runs, and each failure says how to mend it. It changes nothing.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_actors::model::Balancer;
use berth_actors::model::balancer::{Kind, Op, Origin, Outcome, Spec};
use berth_actors::model::{KnownProblem, Severity};
use berth_actors::{Call, Driver};
use berth_store::{Archive, Error};
use serde_json::Value;
use tokio::task::spawn_blocking;

use crate::api::DRIVER_FAILING;
use crate::cluster::watch::Watch;
use crate::cluster::{
    self, BALANCERS, Body, Cluster, Fence, Kube, LEASES, NODES, Object, PODS, POOLS, Resource, Table, connect,
};
use crate::cluster::{PORT_CLAIMS, SECRETS, SERVICES};
use crate::controller::wanted_apis::{self, WantedApis};
use crate::controller::{Api, Args, Doors, Registry, apis, connect_drivers};
use crate::drivers::Catalogue;
use crate::history::{own_peers, own_problems};
use crate::reconcile::Metrics;
use crate::reconcile::objects::Shared;
use crate::reconcile::report::LISTENER_LOST;
use crate::support::print;

const LOW_SPACE_BYTES: u64 = 64 << 20;
const PROBLEMS_SHOWN: usize = 50;

/// Prints the outcome of each check, and counts those that fail.
#[derive(Default)]
struct Checks {
    failures: usize,
}

impl Checks {
    fn report(&mut self, what: &str, outcome: Result<String>) -> Result<()> {
        self.failures += usize::from(outcome.is_err());
        let (mark, text) = outcome.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
        say(mark, what, &text)
    }

    /// What a tenant has to mend is no failure of the installation.
    fn report_problems(&mut self, problems: &[KnownProblem]) -> Result<()> {
        if problems.is_empty() {
            return say("ok", "conditions", "no pool, balancer or claim has a problem");
        }
        let is_failure = |problem: &&KnownProblem| match problem.object {
            Some(_) => [DRIVER_FAILING, LISTENER_LOST].contains(&problem.reason.as_str()),
            None => problem.severity == Severity::Failing,
        };
        let (failures, warnings): (Vec<_>, Vec<_>) = problems.iter().partition(is_failure);
        self.failures += failures.len();
        let marked = failures.into_iter().map(|it| ("FAIL", it)).chain(warnings.into_iter().map(|it| ("warn", it)));
        for (mark, problem) in marked.take(PROBLEMS_SHOWN) {
            let subject = match (&problem.object, &problem.balancer) {
                (Some(object), _) => object.to_string(),
                (None, Some(balancer)) => format!("balancer/{balancer}"),
                (None, None) => format!("pool/{}", problem.pool.as_deref().unwrap_or_default()),
            };
            say(mark, &subject, &format!("{} ({})", problem.message, problem.reason))?;
        }
        match problems.len().saturating_sub(PROBLEMS_SHOWN) {
            0 => Ok(()),
            more => say("warn", "conditions", &format!("`berth state` lists {more} more")),
        }
    }
}

fn say(mark: &str, what: &str, text: &str) -> Result<()> {
    print(&format!("{mark:<4}  {what}: {}\n", text.replace(char::is_control, " ")))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut checks = Checks::default();
    let reached = async {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        anyhow::Ok((kube.cluster_id().await?, kube))
    };
    let reached = match reached.await {
        Ok((cluster, kube)) => {
            checks.report("cluster", Ok(format!("{} is cluster {cluster}", kube.server)))?;
            Some((cluster, kube))
        }
        Err(error) => {
            checks.report("cluster", Err(error))?;
            None
        }
    };
    let data_dir = args.data_dir.clone();
    let owner = reached.as_ref().map(|(cluster, _)| cluster.clone());
    checks.report("volume", spawn_blocking(move || check_volume(&data_dir, owner.as_deref())).await?)?;
    let data_dir = args.data_dir.clone();
    if let Some(peers) = spawn_blocking(move || own_peers(&data_dir)).await? {
        let advice = "a lost node would now cost history; read the standby's log lines";
        let outcome = if peers.is_in_step { Ok(peers.summary) } else { Err(anyhow!("{}; {advice}", peers.summary)) };
        checks.report("standby", outcome)?;
    }
    if let Some((cluster, kube)) = reached {
        check_cluster(&mut checks, args, kube, cluster).await?;
    }
    Ok(if checks.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
            if let Some(problem) = own_problems(data_dir).unwrap_or_default().first() {
                bail!("the Berth that runs on {} is not ready: {problem}", data_dir.display());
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

async fn check_cluster(checks: &mut Checks, mut args: Args, kube: Kube, cluster: String) -> Result<()> {
    let namespace = args.cluster.namespace(&kube);
    let chosen = wanted_apis::installed(&kube, &WantedApis::by_flags(&args)?).await.and_then(wanted_apis::at_least_one);
    let served = chosen.as_ref().cloned().unwrap_or_default();
    let names: Vec<_> = served.iter().map(Api::to_string).collect();
    checks.report("CRDs", chosen.map(|_| format!("installed for {}", names.join(", "))))?;
    if served.contains(&Api::Pools) {
        let current = crate::controller::check_balancer_crd(&kube).await;
        checks.report("Balancer CRD", current.map(|()| "has every field that this Berth writes".into()))?;
    }
    let permitted = apis::check_permissions(&kube, &served, &namespace).await;
    checks.report("permissions", permitted.map(|()| "this account has all that Berth needs".into()))?;
    checks.report("Lease", check_lease(&kube, &namespace).await)?;
    let doors = Doors::open(&served, &args);
    for door in &doors.all {
        for (what, outcome) in door.examine(&kube).await {
            checks.report(&what, outcome)?;
        }
    }
    if !served.contains(&Api::Pools) {
        return Ok(());
    }

    // As in a dry run, drivers then only look.
    args.dry_run = true;
    let shared = Shared::new(args.settings(namespace.clone(), &doors.all));
    if let Err(error) = load_all(&shared, &kube, &namespace).await {
        return checks.report("pools", Err(error));
    }
    let pools: Vec<_> = shared.cache.read().cluster.pools.iter().cloned().collect();
    let metrics = Metrics::new();
    let (catalogue, _) = connect_drivers(
        cluster,
        &Default::default(),
        &kube,
        &shared,
        doors.for_drivers,
        &Fence::open(),
        metrics.clone(),
    );
    let registry = Registry::new(catalogue.clone(), Fence::open(), metrics, None, None);
    let pool_checks = pools.iter().map(|pool| check_pool(&shared, &catalogue, &registry, pool));
    let outcomes = futures::future::join_all(pool_checks).await;
    for (pool, outcome) in pools.iter().zip(outcomes) {
        checks.report(&format!("pool {}", pool.meta.name()), outcome)?;
    }
    let has_agent = |pool: &Arc<Object<cluster::Pool>>| Some(pool.get()?.spec.driver.service()?.agent);
    if pools.iter().any(|pool| has_agent(pool) == Some(true)) {
        checks.report("agents", check_agents(&shared, &kube).await)?;
    }
    checks.report_problems(&shared.live_problems())
}

async fn check_agents(shared: &Shared, kube: &Kube) -> Result<String> {
    let namespace = &shared.settings.agent_namespace;
    load(shared, kube, &NODES, "", |cluster| &mut cluster.nodes).await?;
    load(shared, kube, &PODS, namespace, |cluster| &mut cluster.pods).await?;
    let agents = shared.read(|reader| reader.agents());
    if let Some(nodes) = agents.lacking() {
        bail!(
            "there is no ready agent on {nodes}; set the chart's agent.enabled, and run `kubectl -n {namespace} describe pods`"
        );
    }
    Ok(format!("each of the {} live nodes has a ready one", agents.0.len()))
}

/// Fills the cache with what the checks of pools and conditions read. `namespace` is Berth's own.
async fn load_all(shared: &Shared, kube: &Kube, namespace: &str) -> Result<()> {
    load(shared, kube, &SECRETS, namespace, |cluster| &mut cluster.secrets).await?;
    load(shared, kube, &POOLS, "", |cluster| &mut cluster.pools).await?;
    load(shared, kube, &PORT_CLAIMS, "", |cluster| &mut cluster.claims).await?;
    load(shared, kube, &SERVICES, "", |cluster| &mut cluster.services).await?;
    load(shared, kube, &BALANCERS, "", |cluster| &mut cluster.balancers).await
}

async fn load<T: Body>(
    shared: &Shared,
    kube: &Kube,
    resource: &'static Resource,
    namespace: &str,
    table: impl Fn(&mut Cluster) -> &mut Table<T>,
) -> Result<()> {
    let listed = Watch { namespace: namespace.to_owned(), ..Watch::new(kube, resource) }.list().await;
    let (objects, _) = listed.with_context(|| format!("cannot list {}", resource.plural))?;
    table(&mut shared.cache.write().cluster).replace(objects);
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
            catalogue.check_secret(secret).map_err(|why| anyhow!("{why}; create it"))?;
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

//! `berth doctor`: every check runs, and each failure says how to mend it. It changes nothing.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_actors::model::Balancer;
use berth_actors::model::balancer::{Kind, Op, Origin, Outcome, Spec};
use berth_actors::model::{KnownProblem, Severity};
use berth_actors::{Call, Driver};
use berth_store::{Archive, Error};
use tokio::task::spawn_blocking;

use crate::api::DRIVER_FAILING;
use crate::cluster::watch::Watch;
use crate::cluster::{
    self, BALANCERS, Body, Cluster, Fence, Installation, Kube, NODES, Object, PODS, POOLS, Resource, Table,
};
use crate::cluster::{PORT_CLAIMS, SECRETS, SERVICES};
use crate::controller::wanted_apis::{self, WantedApis};
use crate::controller::{self, Api, Doors, Registry, apis, connect_drivers};
use crate::drivers::Catalogue;
use crate::history::{Examination, KubeArgs, examine_leader, own_peers, own_problems};
use crate::reconcile::Metrics;
use crate::reconcile::objects::Shared;
use crate::reconcile::report::LISTENER_LOST;
use crate::support::print;

const LOW_SPACE_BYTES: u64 = 64 << 20;
const PROBLEMS_SHOWN: usize = 50;

const EXAMPLES: &str = "\
Without a data folder, it has the cluster's leader check itself. With one, it checks what `run` would use here.

Examples:
  berth doctor
  berth doctor --data-dir /var/lib/berth --namespace berth-system";

/// Check Berth's CRDs, permissions, volume and drivers
#[derive(clap::Args)]
#[group(id = "doctor")]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file with the token for a leader that asks for one [default: one from its Secret]
    #[arg(long, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    #[command(flatten)]
    controller: controller::Args,
}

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

/// Where the checks run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Vantage {
    /// Where Berth runs or is to run, with its account, its volume and its way to the drivers.
    Inside,
    /// Anywhere else, where only the cluster's objects say anything about Berth.
    Outside,
}

pub async fn run(Args { controller: mut args, token_file }: Args) -> Result<ExitCode> {
    let mut checks = Checks::default();
    let reached = async {
        let kube = args.cluster.connect().await?;
        if !args.has_data_dir() {
            let found = Installation::find(&kube, args.cluster.namespace.as_deref()).await?;
            return anyhow::Ok((kube, found));
        }
        Ok((kube, None))
    };
    let (kube, elsewhere) = match reached.await {
        Ok(reached) => reached,
        Err(error) => {
            checks.report("cluster", Err(error))?;
            check_this_machine(&mut checks, &args.data_dir, None).await?;
            return Ok(ExitCode::FAILURE);
        }
    };
    let vantage = if elsewhere.is_some() { Vantage::Outside } else { Vantage::Inside };
    if let Some(Installation { namespace, .. }) = elsewhere {
        args.cluster.namespace = Some(namespace);
        match ask_leader(&args, token_file).await {
            Ok(Examination { report, is_sound }) => {
                report.lines().try_for_each(|line| print(&format!("{}\n", line.replace(char::is_control, " "))))?;
                return Ok(exit_code(is_sound));
            }
            Err(error) => {
                let unchecked = "its permissions, volume and drivers are not checked";
                checks.report("leader", Err(anyhow!("{error:#}; {unchecked}")))?;
            }
        }
    }
    let cluster = kube.cluster_id().await;
    let id = cluster.as_ref().ok().cloned();
    checks.report("cluster", cluster.map(|id| format!("{} is cluster {id}", kube.server)))?;
    if vantage == Vantage::Inside {
        check_this_machine(&mut checks, &args.data_dir, id.clone()).await?;
    }
    if let Some(id) = id {
        check_cluster(&mut checks, args, kube, id, vantage).await?;
    }
    Ok(exit_code(checks.failures == 0))
}

fn exit_code(is_sound: bool) -> ExitCode {
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn ask_leader(args: &controller::Args, token_file: Option<PathBuf>) -> Result<Examination> {
    let cluster = args.cluster.clone();
    let kube = KubeArgs { kubeconfig: cluster.kubeconfig, context: cluster.context, namespace: cluster.namespace };
    spawn_blocking(move || examine_leader(&kube, token_file.as_deref())).await?
}

async fn check_this_machine(checks: &mut Checks, data_dir: &Path, cluster: Option<String>) -> Result<()> {
    let folder = data_dir.to_owned();
    checks.report("volume", spawn_blocking(move || check_volume(&folder, cluster.as_deref())).await?)?;
    let folder = data_dir.to_owned();
    let Some(peers) = spawn_blocking(move || own_peers(&folder)).await? else { return Ok(()) };
    let advice = "a lost node would now cost history; read the standby's log lines";
    let outcome = if peers.is_in_step { Ok(peers.summary) } else { Err(anyhow!("{}; {advice}", peers.summary)) };
    checks.report("standby", outcome)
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

async fn check_cluster(
    checks: &mut Checks,
    mut args: controller::Args,
    kube: Kube,
    cluster: String,
    vantage: Vantage,
) -> Result<()> {
    let namespace = args.cluster.namespace(&kube);
    let chosen = wanted_apis::installed(&kube, &WantedApis::by_flags(&args)?).await.and_then(wanted_apis::at_least_one);
    let served = chosen.as_ref().cloned().unwrap_or_default();
    let names: Vec<_> = served.iter().map(Api::to_string).collect();
    checks.report("CRDs", chosen.map(|_| format!("installed for {}", names.join(", "))))?;
    if served.contains(&Api::Pools) {
        let current = controller::check_balancer_crd(&kube).await;
        checks.report("Balancer CRD", current.map(|()| "has every field that this Berth writes".into()))?;
    }
    checks.report("Lease", check_lease(&kube, &namespace).await)?;
    let doors = Doors::open(&served, &args);
    if vantage == Vantage::Inside {
        let permitted = apis::check_permissions(&kube, &served, &namespace).await;
        checks.report("permissions", permitted.map(|()| "this account has all that Berth needs".into()))?;
        for door in &doors.all {
            for (what, outcome) in door.examine(&kube).await {
                checks.report(&what, outcome)?;
            }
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
    if vantage == Vantage::Outside {
        return checks.report_problems(&shared.live_problems());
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
    if let Some(here) = Installation::in_namespace(kube, namespace).await?.filter(Installation::is_running) {
        return Ok(here.to_string());
    }
    let Ok(all) = Installation::everywhere(kube).await else {
        return Ok(format!("nobody holds it in {namespace}, and this account cannot look in other namespaces"));
    };
    match all.into_iter().find(Installation::is_running) {
        Some(other) => bail!("{other}, and not in {namespace}; give --namespace {}", other.namespace),
        None => Ok("nobody holds it in any namespace, so no Berth is running".into()),
    }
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

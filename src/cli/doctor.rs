//! `berth doctor`: every check runs, and each failure says how to mend it. It changes nothing.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_actors::model::Balancer;
use berth_actors::model::balancer::{Op, Outcome};
use berth_actors::{Call, Driver};
use berth_store::{Archive, Error};
use serde_json::Value;

use crate::cluster::lease::Fence;
use crate::cluster::watch::Watch;
use crate::cluster::{
    self, BALANCERS, Body, Cluster, Custom, Kube, LEASES, Object, POOLS, Resource, SECRETS, Table, connect,
};
use crate::controller::{Api, Args, apis, cluster_id};
use crate::drivers::webhook::PoolDriver;
use crate::drivers::{Context as _, Registry, Surroundings};
use crate::reconcile::Metrics;
use crate::reconcile::sources::{Settings, Shared};
use crate::support::print;

const CONNECT_DEADLINE: std::time::Duration = std::time::Duration::from_secs(5);
const LOW_SPACE_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct Findings {
    failures: usize,
}

impl Findings {
    fn report(&mut self, what: &str, outcome: Result<String>) -> Result<()> {
        self.failures += usize::from(outcome.is_err());
        let (mark, text) = outcome.map_or_else(|error| ("FAIL", format!("{error:#}")), |text| ("ok", text));
        print(&format!("{mark:<4}  {what}: {}\n", text.replace(char::is_control, " ")))
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut findings = Findings::default();
    let reached = async {
        let kube = connect(args.cluster.kubeconfig.as_deref()).await?;
        anyhow::Ok((cluster_id(&kube).await?, kube))
    };
    let (cluster, kube) = match reached.await {
        Ok((cluster, kube)) => {
            findings.report("cluster", Ok(format!("{} is cluster {cluster}", kube.server)))?;
            (Some(cluster), Some(kube))
        }
        Err(error) => findings.report("cluster", Err(error)).map(|()| (None, None))?,
    };
    findings.report("volume", check_volume(&args.data_dir, cluster.as_deref()))?;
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
        Err(Error::Locked(_)) => "is in use by a running Berth".into(),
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

async fn check_cluster(findings: &mut Findings, args: Args, kube: Kube, cluster: String) -> Result<()> {
    let namespace = args.cluster.namespace(&kube);
    let chosen = apis::choose(&kube, &args.cluster.apis).await;
    let served = chosen.as_ref().cloned().unwrap_or_default();
    let names: Vec<_> = served.iter().map(Api::to_string).collect();
    findings.report("CRDs", chosen.map(|_| format!("installed for {}", names.join(", "))))?;
    let permitted = apis::check_permissions(&kube, &served, &namespace).await;
    findings.report("permissions", permitted.map(|()| "this account has all that Berth needs".into()))?;
    findings.report("Lease", check_lease(&kube, &namespace).await)?;
    let resources = served.iter().flat_map(|api| api.door().resources());
    for resource in resources.filter(|resource| resource.kind == "LoadBalancerDriver") {
        match Watch::new(&kube, resource).list().await {
            Ok((drivers, _)) => {
                for driver in drivers {
                    findings.report(driver.meta.object.as_str(), check_lbcf_driver(&driver).await)?;
                }
            }
            Err(error) => findings.report(&resource.qualified(), Err(error.into()))?,
        }
    }
    if !served.contains(&Api::Pools) {
        return Ok(());
    }

    let shared = Shared::new(Settings::new(namespace.clone(), served, args));
    let loaded = async {
        load(&shared, &kube, &SECRETS, &namespace, |cluster| &mut cluster.secrets).await?;
        load(&shared, &kube, &POOLS, "", |cluster| &mut cluster.pools).await?;
        load(&shared, &kube, &BALANCERS, "", |cluster| &mut cluster.balancers).await
    };
    if let Err(error) = loaded.await {
        return findings.report("pools", Err(error));
    }
    let pools: Vec<_> = shared.cache.read().cluster.pools.iter().cloned().collect();
    let surroundings = Arc::new(Surroundings { cluster, kube, shared, metrics: Metrics::new() });
    let outcomes = futures::future::join_all(pools.iter().map(|pool| check_pool(&surroundings, pool))).await;
    pools
        .iter()
        .zip(outcomes)
        .try_for_each(|(pool, outcome)| findings.report(&format!("pool {}", pool.meta.name()), outcome))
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

/// LBCF's drivers need have no hook that is safe to call, so this only connects.
async fn check_lbcf_driver(driver: &Object<Custom<Value, Value>>) -> Result<String> {
    let url = driver.get().and_then(|driver| driver.spec["url"].as_str()).unwrap_or_default();
    let url = url::Url::parse(url).context("its url is invalid; make it anew with a correct one")?;
    if driver.meta.namespace() != "kube-system" {
        return Ok("it is a tenant's, so it was not dialled".into());
    }
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
    let connected = tokio::time::timeout(CONNECT_DEADLINE, tokio::net::TcpStream::connect(&address)).await;
    let connected = connected.map_err(std::io::Error::from).flatten();
    connected.with_context(|| format!("check that the driver runs at {address}"))?;
    Ok(format!("{address} takes connections"))
}

async fn check_lease(kube: &Kube, namespace: &str) -> Result<String> {
    let lease: Value = kube.get(&LEASES, &LEASES.object(namespace, "berth")).await?.unwrap_or_default();
    Ok(match (lease["spec"]["holderIdentity"].as_str(), lease["spec"]["renewTime"].as_str()) {
        (Some(holder), Some(renewed)) if !holder.is_empty() => format!("held by {holder}, renewed at {renewed}"),
        _ => format!("nobody holds it in {namespace}, so no Berth is running"),
    })
}

/// Lists one of the pool's balancers, which proves the address and the credentials.
async fn check_pool(surroundings: &Arc<Surroundings>, pool: &Object<cluster::Pool>) -> Result<String> {
    let (shared, name) = (&surroundings.shared, pool.meta.name());
    let spec = shared.read(|reader| crate::doors::berth::pool::check(reader, pool));
    let spec = spec.map_err(|problem| anyhow!("{}; run `kubectl edit balancerpool {name}`", problem.message))?;
    let driver = &pool.get().context("it cannot be read")?.spec.driver;
    let statuses: Vec<_> =
        shared.cache.read().cluster.balancers.iter().filter_map(|found| found.get()?.status.clone()).collect();
    let known = statuses.into_iter().filter(|status| status.pool == name).find_map(|status| status.handle);

    let outcome = match (known.or(spec.existing.first().cloned()), &driver.webhook, driver.secret_name()) {
        (Some(handle), ..) => {
            let spec = Arc::new(berth_actors::model::balancer::Spec {
                pool: Some(name.into()),
                driver: spec.driver,
                ..Default::default()
            });
            let balancer = Arc::new(Balancer { spec, handle: Some(Arc::new(handle)), ..Balancer::default() });
            Registry::new(surroundings.clone(), Fence::open(), None, None)
                .execute(Call { op: Op::Survey, balancer, attempt: 1 })
                .await
        }
        (None, Some(webhook), _) => {
            PoolDriver::new(webhook, surroundings.clone()).map_err(|why| anyhow!(why))?.probe().await
        }
        (None, None, secret) => {
            secret.map(|secret| surroundings.secret(secret)).transpose().map_err(|why| anyhow!("{why}; create it"))?;
            return Ok("its spec is sound; the driver was not called, since it has no balancer to list".into());
        }
    };
    match outcome {
        Outcome::Failed { message, .. } => {
            bail!("{message}; check that the driver runs, and the pool's spec.driver and Secret")
        }
        _ => Ok("its driver answers".into()),
    }
}

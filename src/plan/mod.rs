//! `berth plan`: what a cluster that has no Berth would gain by one. It only reads.
//!
//! The door `berth` judges each Service as if it had named the pool, and the model places the requests.

mod forecast;
mod inventory;
mod pool;
mod print;
mod streams;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth_actors::model::{ObjectRef, Protocol};
use berth_actors::runtime::View;
use clap::ValueEnum;

use self::forecast::{Mover, Plan};
use self::inventory::Inventory;
use self::pool::AssumedPool;
use self::streams::Entry;
use crate::cluster::connect;
use crate::doors::pool::parse_address;
use crate::reconcile::objects::{Reader, Settings};
use crate::support::{as_meant, print};

const EXAMPLES: &str = "\
Examples:
  berth plan
  berth plan --pool pool.yaml -o json
  berth plan --pool pool.yaml --tcp-services ingress-nginx/tcp-services -o yaml | kubectl apply -f -";

/// Say how many load balancers the cluster would need with Berth, and what is in the way; it only reads
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file with the BalancerPool to assume [default: one of the service driver, without a limit]
    #[arg(long, env = "BERTH_POOL", value_name = "FILE")]
    pool: Option<PathBuf>,
    /// Also convert the TCP ports in this ConfigMap of ingress-nginx
    #[arg(long, env = "BERTH_TCP_SERVICES", value_name = "NAMESPACE/NAME", value_parser = config_map)]
    tcp_services: Option<ObjectRef>,
    /// Likewise for its UDP ports
    #[arg(long, env = "BERTH_UDP_SERVICES", value_name = "NAMESPACE/NAME", value_parser = config_map)]
    udp_services: Option<ObjectRef>,
    /// Have the PortClaims for those ports name this address, so that they stay together
    #[arg(long, env = "BERTH_ADDRESS", value_name = "ADDRESS", value_parser = address)]
    address: Option<String>,
    /// name lists the Services that can move, and yaml has the PortClaims for those ports
    #[arg(long, short, env = "BERTH_OUTPUT", value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, env = "BERTH_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
    Name,
    Yaml,
}

fn config_map(typed: &str) -> Result<ObjectRef, String> {
    match as_meant(typed).to_ascii_lowercase().split('/').map(str::trim).collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(streams::CONFIG_MAPS.object(namespace, name))
        }
        _ => Err("give the ConfigMap's namespace and name, as in ingress-nginx/tcp-services".into()),
    }
}

fn address(typed: &str) -> Result<String, String> {
    parse_address(&as_meant(typed))?.ok_or_else(|| "it is empty".into())
}

pub async fn run(args: Args) -> Result<()> {
    let config_maps = [(Protocol::Tcp, &args.tcp_services), (Protocol::Udp, &args.udp_services)];
    let config_maps: Vec<_> = config_maps.into_iter().filter_map(|(it, name)| Some((it, name.as_ref()?))).collect();
    ensure!(
        !config_maps.is_empty() || args.output != Format::Yaml && args.address.is_none(),
        "-o yaml and --address are for the PortClaims of ingress-nginx's ports; give --tcp-services or --udp-services"
    );
    let given = args.pool.as_deref().map(pool::read).transpose()?;
    let kube = connect(args.kubeconfig.as_deref(), args.context.as_deref()).await?;
    let mut inventory = Inventory::take(&kube, given.as_ref()).await?;
    let pool = AssumedPool::put_in(&mut inventory, given)?;

    let is_listed = |address: &String| {
        pool.written.driver.service().is_some_and(|service| service.ips().any(|ip| ip.to_string() == *address))
    };
    if let Some(address) = args.address.as_ref().filter(|address| !is_listed(address)) {
        inventory
            .notes
            .push(format!("The pool does not list {address}, so its claims wait unless a balancer has that."));
    }

    let mut entries = Vec::new();
    for (protocol, name) in config_maps {
        entries.extend(Entry::all_in(&kube, name, protocol).await?);
    }
    for entry in &mut entries {
        entry.convert(&inventory.cluster, &pool, args.address.as_deref());
    }
    let services = inventory.have_services_claim_from(&pool.name);
    inventory.add_claims(entries.iter().filter_map(|entry| entry.claim.as_ref().ok()))?;

    let (view, settings) = (View::default(), Settings::default());
    let movers = Mover::all(|| Reader::new(&inventory.cluster, &view, &settings, None), &pool, &services, entries);
    let plan = Plan::of(movers, &pool, inventory.notes);
    match args.output {
        Format::Table => print(&print::table(&plan)?),
        Format::Json => print(&print::json(&plan)?),
        Format::Name => print(&print::names(&plan)),
        Format::Yaml => print(&print::claims(&plan)?),
    }
}

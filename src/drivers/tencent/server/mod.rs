//! `berth driver tencent`: Tencent CLB as a webhook, with the `lbSpec` keys of LBCF's CLB driver.

mod hooks;
mod spec;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use self::hooks::Hooks;
use crate::api::BackendMode;
use crate::cluster::SecretData;
use crate::drivers::cloud_common::{Credentials, Keys};
use crate::drivers::tencent::Clb;
use crate::hooks::server::{Server, ServerArgs};
use crate::support::{termination, without_byte_order_mark};

/// In the order of [`Credentials::KEYS`]. They have no flags, since any user can read a command line.
const VARIABLES: [&str; 3] = ["BERTH_ACCESS_KEY_ID", "BERTH_ACCESS_KEY_SECRET", "BERTH_SECURITY_TOKEN"];

/// Serve Tencent Cloud Load Balancer as a webhook driver
#[derive(Clone, Debug, clap::Args)]
#[group(id = "tencent-driver")]
pub struct Args {
    #[command(flatten)]
    pub server: ServerArgs,

    /// The region, such as ap-guangzhou
    #[arg(long, env = "BERTH_REGION")]
    pub region: String,

    /// Holds the files accessKeyId, accessKeySecret and, optionally, securityToken; edits take effect at once
    ///
    /// Without it, BERTH_ACCESS_KEY_ID, BERTH_ACCESS_KEY_SECRET and BERTH_SECURITY_TOKEN are used.
    #[arg(long, env = "BERTH_CREDENTIALS_DIR", value_name = "DIR")]
    pub credentials_dir: Option<PathBuf>,

    /// The API's host or URL [default: clb.tencentcloudapi.com]
    #[arg(long, env = "BERTH_ENDPOINT", value_name = "HOST")]
    pub endpoint: Option<String>,

    /// The API that finds a machine by its IP [default: the endpoint, with cvm for clb]
    #[arg(long, env = "BERTH_CVM_ENDPOINT", value_name = "HOST")]
    pub cvm_endpoint: Option<String>,

    /// Register backends as machines or as IPs [default: nodes as machines, pods as IPs]
    #[arg(long, env = "BERTH_BACKEND_MODE", value_name = "MODE")]
    pub backend_mode: Option<BackendMode>,

    /// Let any caller change a listener that it names by listenerID, even one that it did not create
    #[arg(long, env = "BERTH_ADOPT_LISTENERS")]
    pub adopt_listeners: bool,
}

/// Serves the driver until SIGTERM or SIGINT.
pub async fn run(args: Args) -> Result<()> {
    let shutdown = termination()?;
    serve(Server::bind(&args.server).await?, args, shutdown).await
}

/// [`run`], on a socket that is already bound and until `shutdown` completes.
pub async fn serve(server: Server, args: Args, shutdown: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    let directory = args.credentials_dir.clone();
    let keys =
        Keys::Standalone(Arc::new(move || credentials(directory.as_deref()).map_err(|error| format!("{error:#}"))));
    keys.credentials().map_err(anyhow::Error::msg)?;
    let clb = Clb::new(&args.region, args.endpoint.as_deref(), args.cvm_endpoint.as_deref(), keys);
    server.serve(Hooks::new(clb.map_err(anyhow::Error::msg)?, &args), shutdown).await
}

fn credentials(directory: Option<&Path>) -> Result<Credentials> {
    let mut data = SecretData::new();
    for (key, variable) in Credentials::KEYS.into_iter().zip(VARIABLES) {
        let value = match directory.map(|directory| directory.join(key)) {
            None => std::env::var(variable).ok(),
            Some(path) => match std::fs::read_to_string(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
            },
        };
        data.extend(value.map(|value| (key.to_owned(), without_byte_order_mark(&value).to_owned())));
    }
    Credentials::parse(&data).map_err(|cause| match directory {
        Some(directory) => anyhow!("{}: {cause}", directory.display()),
        None => anyhow!("give --credentials-dir, or set {} and {}", VARIABLES[0], VARIABLES[1]),
    })
}

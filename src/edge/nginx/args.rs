//! The flags of `berth driver nginx`.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::hooks::server::ServerArgs;

/// Serve a local nginx as a webhook driver
#[derive(Clone, Debug, clap::Args)]
#[group(id = "nginx-driver")]
pub struct Args {
    #[command(flatten)]
    pub server: ServerArgs,

    /// Where the driver keeps its state, and nginx its configuration and log
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,

    /// An IP address of this machine to offer as one balancer; repeat for more
    #[arg(long = "address", env = "BERTH_ADDRESS", value_name = "IP")]
    #[arg(required = true, value_delimiter = ',')]
    pub addresses: Vec<IpAddr>,

    /// The nginx program
    #[arg(long, env = "BERTH_NGINX", value_name = "PATH", default_value = "nginx")]
    pub nginx: PathBuf,

    /// Where a `certId` or `certCaId` names the file ID.pem
    #[arg(long, env = "BERTH_CERTIFICATE_DIR", value_name = "DIR")]
    pub certificate_dir: Option<PathBuf>,

    /// How many replaced nginx workers may stay to finish their connections
    #[arg(long, env = "BERTH_MAX_OLD_WORKERS", value_name = "N", default_value_t = 64)]
    pub max_old_workers: usize,
}

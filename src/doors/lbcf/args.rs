//! The flags for LBCF's objects, with those that LBCF itself took.

use std::net::SocketAddr;
use std::time::Duration;

use url::Url;

use crate::hooks::{Allowed, Reach};
use crate::support::duration;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "lbcf")]
#[command(next_help_heading = "LBCF's objects")]
pub struct Args {
    /// Where to serve admission, over TLS [default: no admission]
    #[arg(long, env = "BERTH_ADMISSION_LISTEN", value_name = "ADDR")]
    pub admission_listen: Option<SocketAddr>,

    /// How the API server reaches that address from outside the cluster [default: https://ADDR]
    #[arg(long, env = "BERTH_ADMISSION_URL", value_name = "URL", requires = "admission_listen", value_parser = https)]
    pub admission_url: Option<Url>,

    /// The Service in Berth's namespace whose port 443 leads to that address
    #[arg(long, env = "BERTH_ADMISSION_SERVICE", value_name = "NAME")]
    #[arg(requires = "admission_listen", conflicts_with = "admission_url")]
    pub admission_service: Option<String>,

    /// How often admission gets a new certificate
    #[arg(long, env = "BERTH_ADMISSION_ROTATE_EVERY", value_name = "TIME", default_value = "30d")]
    #[arg(value_parser = rotation_period)]
    pub admission_rotate_every: Duration,

    /// Where drivers outside kube-system may be: hosts, *.suffixes and CIDRs [default: all but loopback and link-local]
    #[arg(long, env = "BERTH_TENANT_DRIVER_ALLOW", value_name = "PLACE", value_delimiter = ',')]
    tenant_driver_allow: Vec<Allowed>,

    /// The shortest wait before a driver is called again
    #[arg(long, env = "BERTH_MIN_RETRY_DELAY", value_name = "TIME", default_value = "5s", value_parser = duration)]
    pub min_retry_delay: Duration,

    /// The wait after a first failure, which then doubles
    #[arg(long, env = "BERTH_RETRY_DELAY_STEP", value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub retry_delay_step: Duration,

    /// The longest wait after a failure, unless the driver asks for more
    #[arg(long, env = "BERTH_MAX_RETRY_DELAY", value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub max_retry_delay: Duration,

    /// How often judgePodDeregister is asked again about a pod that stays unready; 0 for never
    #[arg(long, env = "BERTH_INFORMER_RESYNC_PERIOD", value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = duration)]
    pub informer_resync_period: Duration,
}

impl Args {
    /// Whether any of the flags that have no default is given.
    pub fn are_given(&self) -> bool {
        self.admission_listen.is_some() || !self.tenant_driver_allow.is_empty()
    }

    pub fn reach(&self) -> Reach {
        Reach::new(&self.tenant_driver_allow)
    }
}

/// API servers need part of the period to learn of the next certificate.
fn rotation_period(text: &str) -> Result<Duration, String> {
    let period = duration(text)?;
    if period < Duration::from_secs(5) {
        return Err("give at least 5s".into());
    }
    Ok(period)
}

fn https(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https").ok_or("give a URL that starts with https://")
}

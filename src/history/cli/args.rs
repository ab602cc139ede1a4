//! The commands and their flags.
//!
//! Times are taken as text and parsed later, so that a bad one gives a one-line error. The filters'
//! variables have a prefix, since Kubernetes sets `BERTH_PORT` beside any Service called berth.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::console::ConsoleArgs;
use super::source::SourceArgs;
use crate::history::PortFilter;

macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
    (times: $($line:literal),+) => {
        concat!(
            examples!($($line),+),
            "\n\nA TIME is 2026-12-01T14:05:00Z, \"2026-12-01 14:05\" or 2026-12-01 in your zone, an age such as 2h, ",
            "a record number, or now."
        )
    };
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print what happened, one sentence per record
    #[command(after_help = examples!(times:
        "berth history --object service/team-a/lobby",
        "berth history --server http://127.0.0.1:9402 --last 20 --follow",
        "berth history --backup berth.tar --port 443 --since 2026-12-01 -o csv"))]
    History(HistoryArgs),

    /// Name who held an address and port, and the backends behind it
    #[command(after_help = examples!(times:
        "berth who 203.0.113.7:7777",
        "berth who 203.0.113.7:7777/UDP --at \"2026-12-01 14:05\" --backup berth.tar",
        "berth who 203.0.113.7:443 --since 7d --server http://127.0.0.1:9402"))]
    #[command(mut_arg("since", |arg| arg.help("List each owner and each allow-list from here on")))]
    #[command(mut_arg("until", |arg| arg.help("List each owner and each allow-list up to here")))]
    Who {
        #[arg(value_name = "ADDRESS:PORT[/PROTOCOL]")]
        endpoint: String,
        #[command(flatten)]
        range: RangeArgs,
        #[command(flatten)]
        at: AtArgs,
    },

    /// Explain how an object got its ports, or what it waits for
    #[command(after_help = examples!(times:
        "berth why service/team-a/lobby",
        "berth why balancer/games-1 --at 2h --server http://127.0.0.1:9402"))]
    Why {
        /// KIND/NAMESPACE/NAME, balancer/NAME or pool/NAME
        object: String,
        #[command(flatten)]
        at: AtArgs,
    },

    /// Print pools, balancers and ports, now or at a past moment
    #[command(after_help = examples!(times:
        "berth state",
        "berth state --at 2026-12-01 --pool games --backup berth.tar -o json"))]
    State {
        #[command(flatten)]
        scope: ScopeArgs,
        #[command(flatten)]
        at: AtArgs,
    },

    /// Print what differs between two moments
    #[command(after_help = examples!(times:
        "berth diff 2h now",
        "berth diff 4700 4711 --backup berth.tar"))]
    Diff {
        /// A TIME
        from: String,
        /// A TIME
        to: String,
        #[command(flatten)]
        common: CommonArgs,
    },

    /// Step through records and what each changed, or run their decisions again
    #[command(after_help = examples!(times:
        "berth replay --since 10m",
        "berth replay --verify --backup berth.tar"))]
    Replay {
        /// Decide again from the recorded inputs, and fail at the first difference
        #[arg(long, env = "BERTH_VERIFY")]
        verify: bool,
        #[command(flatten)]
        range: RangeArgs,
        #[command(flatten)]
        common: CommonArgs,
    },

    /// Offer the console of the cluster's leader on this machine
    #[command(after_help = examples!("berth console", "berth console --context production --listen 127.0.0.1:0"))]
    Console(ConsoleArgs),

    /// Check, back up or restore the log
    #[command(subcommand, after_help = examples!(
        "berth log verify --data-dir /var/lib/berth",
        "berth log backup berth.tar --data-dir /var/lib/berth"))]
    Log(LogCommand),
}

#[derive(Debug, Subcommand)]
pub enum LogCommand {
    /// Check every byte, and name the first bad record
    #[command(after_help = examples!("berth log verify --data-dir /var/lib/berth", "berth log verify --backup berth.tar"))]
    Verify(CommonArgs),

    /// Verify the whole log and write it to one portable file; the controller can keep running
    #[command(after_help = examples!(
        "berth log backup berth.tar",
        "berth log backup - --data-dir /var/lib/berth > new.tar && mv new.tar berth.tar"))]
    Backup {
        /// Where to write it; `-` is standard output
        file: PathBuf,
        #[command(flatten)]
        source: SourceArgs,
    },

    /// Check a backup, and unpack it into a folder that holds no log
    #[command(after_help = examples!("berth log restore berth.tar --data-dir /var/lib/berth"))]
    Restore {
        /// The backup, or - for standard input
        file: PathBuf,
        /// The folder to restore into
        #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct HistoryArgs {
    /// Only records about this object, such as service/NAMESPACE/NAME
    #[arg(long, env = "BERTH_FILTER_OBJECT")]
    pub object: Option<String>,
    /// Only records about this port, such as 443 or 203.0.113.7:443/TCP
    #[arg(long, env = "BERTH_FILTER_PORT")]
    pub port: Option<PortFilter>,
    #[command(flatten)]
    pub scope: ScopeArgs,
    #[command(flatten)]
    pub range: RangeArgs,
    /// Only the newest N, up to 5000
    #[arg(long, short = 'n', env = "BERTH_LAST", value_name = "N", value_parser = clap::value_parser!(u16).range(..=5000))]
    pub last: Option<u16>,
    /// Go on printing records as they are written
    #[arg(long, short, env = "BERTH_FOLLOW", conflicts_with = "until")]
    pub follow: bool,
    /// JSON is one object a line
    #[arg(long, short, env = "BERTH_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: RecordFormat,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Debug, Args)]
pub struct ScopeArgs {
    /// Only this balancer
    #[arg(long, env = "BERTH_FILTER_BALANCER", value_name = "NAME")]
    pub balancer: Option<String>,
    /// Only this pool
    #[arg(long, env = "BERTH_FILTER_POOL", value_name = "NAME")]
    pub pool: Option<String>,
}

#[derive(Debug, Args)]
pub struct RangeArgs {
    /// Start here
    #[arg(long, env = "BERTH_SINCE", value_name = "TIME")]
    pub since: Option<String>,
    /// End here
    #[arg(long, env = "BERTH_UNTIL", value_name = "TIME")]
    pub until: Option<String>,
}

#[derive(Debug, Args)]
pub struct AtArgs {
    /// The moment to ask about
    #[arg(long, env = "BERTH_AT", value_name = "TIME", default_value = "now")]
    pub at: String,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Debug, Args)]
pub struct CommonArgs {
    /// For people or for programs
    #[arg(long, short, env = "BERTH_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum RecordFormat {
    Table,
    Json,
    Csv,
}

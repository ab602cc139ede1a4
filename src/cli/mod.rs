//! The command line.

mod abandon;
mod crds;
mod doctor;
mod drain;
mod roles;
mod target;
mod wait;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::controller::go_flags;
use crate::drivers::tencent;
use crate::edge::{agent, nginx};
pub use crate::support::print;
use crate::{controller, history, plan};

const EXAMPLES: &str = "\
Examples:
  berth crds | kubectl apply --server-side -f -
  berth run --data-dir /var/lib/berth --namespace berth-system
  berth who 203.0.113.7:15432 --at '2026-12-01 14:05'

Under the name kubectl-berth, this program is also `kubectl berth`.";

const RUN_EXAMPLES: &str = "\
Examples:
  berth run --data-dir /var/lib/berth --namespace berth-system
  berth run --dry-run";

const AGENT_EXAMPLES: &str = "\
Examples:
  berth agent --node node-1 --namespace berth-system
  berth agent --remove";

const NGINX_EXAMPLES: &str = "\
Examples:
  berth driver nginx --data-dir /var/lib/berth-nginx --address 203.0.113.7 --address 203.0.113.8";

const TENCENT_EXAMPLES: &str = "\
Examples:
  berth driver tencent --region ap-guangzhou --credentials-dir /etc/berth/tencent";

/// Puts many Kubernetes Services and pods behind few load balancers
#[derive(Parser)]
#[command(name = "berth", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How log lines are written to standard error
    #[arg(
        long,
        global = true,
        env = "BERTH_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Logging"
    )]
    log_format: LogFormat,

    /// The least important lines to log: error, warn, info or debug, or a filter such as berth=debug
    #[arg(
        long,
        global = true,
        env = "BERTH_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        help_heading = "Logging"
    )]
    log_level: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    #[command(alias = "server", after_help = RUN_EXAMPLES)]
    Run(Box<controller::Args>),
    #[command(after_help = AGENT_EXAMPLES)]
    Agent(agent::Args),
    Plan(plan::Args),
    Crds(crds::Args),
    #[command(flatten)]
    History(history::Command),
    Doctor(Box<doctor::Args>),
    Drain(drain::Args),
    Abandon(abandon::Args),
    Wait(wait::Args),
    /// Print the RBAC rules that Berth needs, by API
    #[command(after_help = "Examples:\n  berth roles")]
    Roles,
    /// Serve a load balancer driver as a webhook
    #[command(subcommand)]
    Driver(Driver),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(berth completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Driver {
    #[command(after_help = NGINX_EXAMPLES)]
    Nginx {
        #[command(flatten)]
        args: nginx::Args,
        #[command(flatten)]
        limits: nginx::Limits,
    },
    #[command(after_help = TENCENT_EXAMPLES)]
    Tencent(Box<tencent::server::Args>),
    /// Carry the UDP ports of `berth driver nginx`, which starts this itself
    #[command(hide = true)]
    UdpRelay,
}

pub fn main() -> ExitCode {
    Cli::parse_from(command_line()).run().unwrap_or_else(|error| {
        eprintln!("berth: {}", format!("{error:#}").replace(char::is_control, " "));
        ExitCode::FAILURE
    })
}

/// kubectl runs `kubectl-berth`, and help is to show what the user typed.
fn command_line() -> Vec<OsString> {
    let mut words = go_flags::command_line();
    if let Some(program) = words.first_mut().filter(|program| Path::new(program).ends_with("kubectl-berth")) {
        *program = "kubectl berth".into();
    }
    words
}

impl Cli {
    fn run(self) -> Result<ExitCode> {
        let filter = EnvFilter::try_new(format!("sled=error,kube_client=off,{}", self.log_level))?;
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        match self.command {
            Command::Run(args) => block_on(controller::run(*args))?,
            Command::Agent(args) => block_on(agent::run(args))?,
            Command::Plan(args) => block_on(plan::run(args))?,
            Command::Crds(args) => print(&crds::render(&args)?)?,
            Command::Driver(Driver::Nginx { args, limits }) => block_on(nginx::run(args, limits))?,
            Command::Driver(Driver::Tencent(args)) => block_on(tencent::server::run(*args))?,
            Command::Driver(Driver::UdpRelay) => nginx::run_udp_relay()?,
            Command::Doctor(args) => return block_on(doctor::run(*args)),
            Command::Drain(args) if args.dry_run => drain::preview(args)?,
            Command::Drain(args) => block_on(drain::run(args))?,
            Command::Abandon(args) => block_on(abandon::run(args))?,
            Command::Wait(args) => block_on(wait::run(args))?,
            Command::Roles => print(&roles::render()?)?,
            Command::History(command) => return history::run(command),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "berth", &mut script);
                print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Actors live on this thread, and everything else on the runtime's workers.
fn block_on<T>(task: impl Future<Output = Result<T>>) -> Result<T> {
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let system = actix::System::with_tokio_rt(move || runtime);
    let result = system.block_on(task);
    // Dropping it would wait for blocking tasks, and one may be stuck on a full disk.
    std::mem::forget(system);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    fn omissions(command: &clap::Command) -> Vec<String> {
        let name = command.get_name();
        let flags = command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_env().is_none());
        let flags = flags.filter_map(|arg| Some(format!("{name} --{} has no variable", arg.get_long()?)));
        let help = command.get_after_help().or(command.get_after_long_help());
        let examples = (help.is_none() && !command.has_subcommands()).then(|| format!("{name} has no examples"));
        let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
        flags.chain(examples).chain(shown.flat_map(omissions)).collect()
    }

    #[test]
    fn every_command_has_examples_and_every_flag_a_variable() {
        Cli::command().debug_assert();
        assert_eq!(omissions(&Cli::command()), [""; 0]);
    }
}

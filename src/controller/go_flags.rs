//! Flags that do nothing, accepted so that LBCF's and clb-controller's command lines still start.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};

const IGNORED_VALUES: [&str; 13] = [
    "syncPeriod",
    "server-crt",
    "server-key",
    "client-qps",
    "client-burst",
    "v",
    "vmodule",
    "stderrthreshold",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_backtrace_at",
    "log-flush-frequency",
];
const IGNORED_SWITCHES: [&str; 6] =
    ["logtostderr", "alsologtostderr", "skip_headers", "skip_log_headers", "add_dir_header", "one_output"];

/// Of these, clb-controller had none.
const LBCFS_OWN: [&str; 4] = ["server-crt", "server-key", "client-qps", "client-burst"];

#[derive(Clone, Debug)]
pub struct Ignored {
    /// Whether the command line was LBCF's.
    pub has_lbcfs_own: bool,
}

impl clap::FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { has_lbcfs_own: LBCFS_OWN.iter().any(|name| matches.contains_id(name)) })
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}

impl clap::Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let hidden = |name: &'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
        let switches = IGNORED_SWITCHES.map(|name| hidden(name).num_args(0..=1).require_equals(true));
        command.args(IGNORED_VALUES.map(hidden)).args(switches).next_help_heading(None)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// The command line, with a second dash for the flags that Go lets have one.
pub fn command_line() -> Vec<OsString> {
    let mut is_run = false;
    let respell = |word: OsString| {
        is_run |= word == "run" || word == "server";
        let flag = word.to_str().and_then(|word| word.strip_prefix('-')?.split('=').next());
        let is_go_flag = flag.is_some_and(|flag| IGNORED_VALUES.contains(&flag) || IGNORED_SWITCHES.contains(&flag));
        if is_run && is_go_flag { format!("-{}", word.display()).into() } else { word }
    };
    std::env::args_os().map(respell).collect()
}

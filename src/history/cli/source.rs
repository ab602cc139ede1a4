//! Where the log is: in files, or with a running controller.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use berth_store::{Archive, Error};

use super::leader::KubeArgs;
use super::print::note;
use super::remote::Remote;
use crate::history::query::problem::Problem;
use crate::history::query::replay::Integrity;
use crate::history::query::state::State;
use crate::history::query::{Question, Reader};
use crate::history::{Examination, Peers};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Where the log is, if not with the leader of your cluster")]
pub struct SourceArgs {
    /// A controller's data folder, whether it is running or not; or a backup
    #[arg(long, env = "BERTH_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file that `berth log backup` wrote
    #[arg(long, env = "BERTH_BACKUP", value_name = "FILE")]
    backup: Option<PathBuf>,
    /// A running controller's --history-listen, such as http://127.0.0.1:9402
    #[arg(long, env = "BERTH_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A file with the token for a controller that asks for one
    #[arg(long, env = "BERTH_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    pub kube: KubeArgs,
}

pub enum Source {
    Files(Reader),
    Running(Remote),
}

impl SourceArgs {
    pub fn open(&self) -> Result<Source> {
        const SERVER: &str = "BERTH_SERVER";
        let given = [
            ("BERTH_DATA_DIR", self.data_dir.as_deref().map(Path::as_os_str)),
            ("BERTH_BACKUP", self.backup.as_deref().map(Path::as_os_str)),
            (SERVER, self.server.as_deref().map(OsStr::new)),
        ];
        let mut given: Vec<_> = given.into_iter().filter_map(|(variable, value)| Some((variable, value?))).collect();
        // A flag beats a variable, such as the BERTH_DATA_DIR of the controller's own container.
        let is_flag = |(variable, value): &(&str, &OsStr)| std::env::var_os(variable).as_deref() != Some(*value);
        let has_several = given.len() > 1;
        if has_several || self.kube.given().any(|it| is_flag(&it)) {
            given.retain(is_flag);
        }
        let token_file = self.token_file.as_deref();
        match given[..] {
            [(SERVER, url)] => Remote::at_url(&url.to_string_lossy(), token_file).map(Source::Running),
            [(_, path)] => Source::at_path(Path::new(path)),
            [] if !has_several => Remote::in_cluster(&self.kube, token_file)
                .map(Source::Running)
                .context("cannot ask the cluster's Berth, and none of --data-dir, --backup and --server is given"),
            _ => bail!("say where the log is, with only one of --data-dir DIR, --backup FILE and --server URL"),
        }
    }
}

/// Has the cluster's leader run `berth doctor` where it is. It blocks.
pub fn examine_leader(kube: &KubeArgs, token_file: Option<&Path>) -> Result<Examination> {
    Remote::in_cluster(kube, token_file)?.ask("doctor", &())
}

/// Writes a backup of the log in a folder, whether or not a controller runs on it. It blocks.
pub fn copy_log(data_dir: &Path, out: &mut impl Write) -> Result<()> {
    Source::at_path(data_dir)?.backup(out)
}

/// What the controller that runs on a folder finds wrong with itself. It blocks.
pub fn own_problems(data_dir: &Path) -> Result<Vec<String>> {
    let state = Source::Running(Remote::in_folder(data_dir)?).ask(&State { brief: true, ..State::default() })?;
    Ok(state.problems.into_iter().filter(Problem::is_berths_own).filter_map(|problem| problem.message).collect())
}

/// How the controller that runs on a folder stands with its peers, if it has any. It blocks.
pub fn own_peers(data_dir: &Path) -> Option<Peers> {
    Remote::in_folder(data_dir).ok()?.peers()
}

impl Source {
    fn at_path(path: &Path) -> Result<Self> {
        match Archive::open(path) {
            Err(Error::Locked(_)) => Remote::in_folder(path).map(Self::Running),
            archive => Ok(Self::Files(Reader::stopped(archive?))),
        }
    }

    /// Says so if answers may stop short, because the log's end is damaged or it is a standby's.
    pub fn warn_if_incomplete(self) -> Self {
        let warning = match &self {
            Self::Files(reader) => {
                reader.archive.end_error().map(|damage| format!("the log's end is missing: {damage}"))
            }
            Self::Running(remote) => remote.peers().filter(|peers| peers.is_standby).map(|peers| peers.summary),
        };
        if let Some(warning) = warning {
            note(&warning);
        }
        self
    }

    pub fn ask<Q: Question>(&self, question: &Q) -> Result<Q::Answer> {
        match self {
            Self::Files(reader) => question.answer(reader),
            Self::Running(remote) => remote.ask(Q::NAME, question),
        }
    }

    pub fn backup(&self, out: &mut impl Write) -> Result<()> {
        match self {
            Self::Files(reader) => Ok(reader.archive.backup(out)?),
            Self::Running(remote) => match remote.backup(out) {
                // An answer that breaks off cannot say why, and damage is the likeliest cause.
                Err(broken) if !broken.is::<std::io::Error>() => Err(self.ask(&Integrity {}).err().unwrap_or(broken)),
                outcome => outcome,
            },
        }
    }
}

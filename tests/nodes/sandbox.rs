//! `cargo sandbox --nodes`, which starts a cluster of its own.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use berth_sandbox::Process;

use crate::support::*;

/// What a careless node would change on the host.
fn host_state() -> Result<Vec<String>> {
    let mut state = Vec::new();
    for setting in [
        "kernel/hostname",
        "kernel/panic",
        "kernel/panic_on_oops",
        "kernel/keys/root_maxkeys",
        "vm/overcommit_memory",
        "net/ipv4/ip_forward",
    ] {
        state.push(fs::read_to_string(Path::new("/proc/sys").join(setting))?);
    }
    for folder in
        ["/run/containerd", "/run/netns", "/var/lib/cni", "/var/lib/kubelet", "/var/log/pods", "/opt/containerd"]
    {
        state.push(format!("{folder}: {}", Path::new(folder).exists()));
    }
    for device in fs::read_dir("/sys/class/net")? {
        state.push(device?.file_name().display().to_string());
    }
    Ok(state)
}

/// One file, such as `cgroup`, of every process.
fn of_each_process(file: &str) -> Result<Vec<String>> {
    let read = |entry: fs::DirEntry| fs::read_to_string(entry.path().join(file)).ok();
    Ok(fs::read_dir("/proc")?.flatten().filter_map(read).collect())
}

/// The names of the cgroups of the machines whose folders are in `dir`.
fn cgroups(dir: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for machine in fs::read_dir(dir)? {
        let pid = fs::read_to_string(machine?.path().join("pid"))?;
        let paths = fs::read_to_string(format!("/proc/{}/cgroup", pid.trim()))?;
        names.extend(paths.rsplit(['/', '\n']).find(|name| name.starts_with("berth-")).map(str::to_owned));
    }
    Ok(names)
}

fn run(program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program).args(args).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_sandbox_serves_the_examples_and_leaves_nothing_when_it_is_killed() -> Result<()> {
    let before = host_state()?;
    let (temporary, log) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
    let mut command = Command::new(Path::new(BERTH).with_file_name("berth-sandbox"));
    command.args(["--nodes", "3", "--berth", BERTH]).env("TMPDIR", temporary.path());
    let sandbox = Process::spawn("the sandbox", command, log.path())?;
    for stage in ["\nInstalling Berth", "\nApplying", "\nReady."] {
        sandbox.wait_for(stage.trim(), async || sandbox.log().contains(stage).then_some(()).context("not yet")).await?;
    }

    let said = sandbox.log();
    let shell = said.lines().find_map(|line| line.strip_prefix("  sudo ")).context("no shell")?;
    let mut output = String::new();
    for line in said.lines().filter(|line| line.starts_with("  kubectl") || line.starts_with("  curl")) {
        output += &run(shell, &["sh", "-c", line]).with_context(|| line.to_owned())?;
    }
    assert!(
        ["default/lobby-", "default/shop-", "berth-driver-0", "192.0.2.100", "kept out"]
            .iter()
            .all(|part| output.contains(part)),
        "{output}"
    );
    assert_eq!(host_state()?, before);

    let cgroups = cgroups(Path::new(shell).ancestors().nth(2).unwrap())?;
    assert_eq!(cgroups.len(), 5, "{cgroups:?}");
    // This sends SIGKILL to its whole process group.
    drop(sandbox);
    wait_for("nothing to be left", async || {
        ensure!(fs::read_dir(temporary.path())?.count() == 0, "there are files");
        let dir = temporary.path().to_str().unwrap();
        ensure!(!of_each_process("cmdline")?.iter().any(|command| command.contains(dir)), "there is a process");
        // A cgroup can be removed only once all of its processes have ended.
        let existing = run("find", &["/sys/fs/cgroup", "-ignore_readdir_race", "-type", "d", "-name", "berth-*"])?;
        ensure!(!existing.lines().any(|path| cgroups.iter().any(|name| path.ends_with(name))), "{existing}");
        Ok(())
    })
    .await?;
    assert_eq!(host_state()?, before);
    Ok(())
}

//! Each run is process 1 of new process, network and mount namespaces. However it ends, the kernel
//! ends its nodes and removes its network and its mounts, none of which the host ever sees.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn unshare() -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare"]);
    if !is_root() {
        command.arg("--map-root-user");
    }
    command.args([
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]);
    command
}

/// Why no sandbox can be made here.
pub fn obstacle(needs_root: bool) -> Option<&'static str> {
    let tried = unshare().arg("true").stderr(Stdio::null()).status();
    if !tried.is_ok_and(|status| status.success()) {
        Some("it needs Linux, util-linux, and either root or unprivileged user namespaces")
    } else if needs_root && !is_root() {
        Some("it needs root, for a loop device")
    } else {
        None
    }
}

/// This program, in a new sandbox.
pub fn command() -> Result<tokio::process::Command> {
    let mut command = unshare();
    command.arg(std::env::current_exe()?);
    Ok(command.into())
}

pub fn enter() -> Result<()> {
    let is_new = std::process::id() == 1 && system(&["ip", "-oneline", "address"])?.is_empty();
    ensure!(is_new, "this is no new sandbox; leave out --inside");
    // `ip netns` and libfaketime keep files in these.
    for dir in ["/run", "/dev/shm"] {
        system(&["mount", "-t", "tmpfs", "tmpfs", dir])?;
    }
    Ok(())
}

/// Runs a program, and returns its output.
pub fn system(words: &[&str]) -> Result<String> {
    let output = Command::new(words[0]).args(&words[1..]).output();
    let output = output.with_context(|| format!("cannot run {}; install it", words[0]))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{}` failed: {complaint}",
        words.join(" ")
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

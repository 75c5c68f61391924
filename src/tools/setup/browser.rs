//! Getting the person to setup's page, on this machine or across ssh.

use std::{
    env,
    io::{self, IsTerminal},
    process::Stdio,
};

use super::say;

pub fn invite(address: &str, port: u16, may_open: bool) {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_remote = is_set("SSH_CONNECTION") || is_set("SSH_TTY");
    let has_screen = cfg!(target_os = "macos") || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
    say(format_args!("\nOpen this in a browser:\n\n    {address}\n"));
    if is_remote || !has_screen {
        say(format_args!("If the browser is on another machine, first run there:\n"));
        say(format_args!("    ssh -N -L {port}:127.0.0.1:{port} THIS-HOST\n"));
    } else if may_open && io::stderr().is_terminal() {
        let mut opener = tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        // In a group of its own, the browser outlives a Ctrl-C. If it fails to start, the address has been shown.
        opener.arg(address).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        opener.spawn().ok();
    }
}

//! Opens setup's page in a browser, or explains how to reach it over ssh.

use std::{
    env,
    io::{self, IsTerminal},
    process::Stdio,
};

use super::progress;

pub fn open_page(address: &str, port: u16, may_open: bool) {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_remote = is_set("SSH_CONNECTION") || is_set("SSH_TTY");
    let has_display = cfg!(target_os = "macos") || is_set("DISPLAY") || is_set("WAYLAND_DISPLAY");
    progress(format_args!("\nOpen this in a browser:\n\n    {address}\n"));
    if is_remote || !has_display {
        progress(format_args!("If the browser is on another machine, first run there:\n"));
        progress(format_args!("    ssh -N -L {port}:127.0.0.1:{port} THIS-HOST\n"));
    } else if may_open && io::stderr().is_terminal() {
        let mut opener = tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        // Its own process group lets the browser outlive Ctrl-C. A failure is ignored: the URL is already printed.
        opener.arg(address).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        opener.spawn().ok();
    }
}

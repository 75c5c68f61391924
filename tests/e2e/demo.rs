//! `startline demo`, as a newcomer runs it. These need no control plane.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use crate::harness::{Process, startline};

const NOTHING_LEFT: &str = "left behind  0 pods, 0 Secrets, 0 registrations, 0 sessions";

fn demo(flags: &str) -> Command {
    let mut command = startline();
    command.args(["demo", "--console-listen=127.0.0.1:0"]).args(flags.split_whitespace());
    command
}

/// Counts the demo's event lines that start with `what`.
fn count_events(log: &str, what: &str) -> usize {
    log.lines().filter_map(|line| line.split_once(" s  ")).filter(|(_, event)| event.starts_with(what)).count()
}

#[tokio::test]
async fn twenty_jobs_run_with_no_kubeconfig_ca_store_or_temp_dir_and_bypass_any_proxy() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
    let empty = tempfile::tempdir().unwrap();
    let absent = empty.path().join("absent");
    let mut command = demo("--jobs 20 --exit");
    command.envs(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &proxy_url)));
    command.envs(["KUBECONFIG", "SSL_CERT_FILE", "SSL_CERT_DIR", "TMPDIR", "HOME"].map(|name| (name, &absent)));
    let mut demo = Process::start(command.current_dir(&empty));

    assert!(demo.exit().await.success());

    let log = demo.log();
    assert!(log.contains("20 of 20 ran, 0 killed") && log.contains(NOTHING_LEFT), "{log}");
    assert_eq!(["queued", "running", "passed"].map(|what| count_events(&log, what)), [20; 3], "{log}");
    // On a starved machine, one source can lag enough to cost a spare pod.
    let [pods, cleaned] = ["new pod", "cleaned"].map(|what| count_events(&log, what));
    assert!((20..=21).contains(&pods) && cleaned == pods, "{log}");
    assert_eq!(count_events(&log, "warning"), 0, "{log}");
    assert!(!log.contains('\x1b'), "colours were written to a file");
    proxy.accept().expect_err("the demo used the proxy");
    assert_eq!(std::fs::read_dir(&empty).unwrap().count(), 0);
}

#[tokio::test]
async fn jobs_run_despite_crashing_runners_and_the_repair_is_printed() {
    let mut demo = Process::start(&mut demo("--jobs 3 --exit --fault crashing-runners"));
    assert!(demo.exit().await.success());
    let log = demo.log();
    assert!(
        count_events(&log, "crashed") > 0 && log.contains("[runner_failed]") && log.contains("3 of 3 ran"),
        "{log}"
    );
}

#[tokio::test]
async fn jobs_run_despite_lost_webhooks_and_slow_nodes_and_the_repairs_are_printed() {
    let mut demo = Process::start(&mut demo("--jobs 60 --exit --fault lost-webhooks --fault slow-node"));
    assert!(demo.exit().await.success());
    let log = demo.log();
    for what in ["lost", "repair", "no node", "node up"] {
        assert!(count_events(&log, what) > 0, "no {what:?} in {log}");
    }
}

#[tokio::test]
async fn a_job_on_a_reclaimed_node_is_run_again() {
    let mut demo = Process::start(&mut demo("--jobs 16 --exit --fault reclaimed-nodes"));
    assert!(demo.exit().await.success(), "{}", demo.log());
    let log = demo.log();
    assert!(count_events(&log, "re-run") > 0 && log.contains("(NodeLost)") && log.contains("16 of 16 ran"), "{log}");
}

#[tokio::test]
async fn a_key_toggles_a_fault_and_ctrl_c_lets_jobs_finish() {
    let (keys, mut keyboard) = std::io::pipe().unwrap();
    let mut demo = Process::start_reading(keys, &mut demo(""));
    demo.logs("queued").await;

    keyboard.write_all(b"w\n").unwrap();
    demo.logs("never arrived").await;
    keyboard.write_all(b" W\r\n\xff?\n").unwrap();
    demo.logs("webhooks arrive again").await;
    demo.logs("type one of w, c, s").await;
    drop(keyboard);
    demo.signal(Signal::INT);

    assert!(demo.exit().await.success());
    assert!(demo.log().contains(NOTHING_LEFT));
}

#[tokio::test]
async fn an_aborted_demo_counts_its_leftovers_and_fails() {
    let mut demo = Process::start(&mut demo("--jobs 500 --exit --fault slow-node"));
    demo.logs("waits for a node").await;
    demo.signal(Signal::INT);
    demo.logs("stopping").await;
    demo.signal(Signal::INT);

    assert_eq!(demo.exit().await.code(), Some(1));
    let log = demo.log();
    assert!(log.contains(" of 500 ran") && log.contains("not every job ran; something was left behind"), "{log}");
}

use reqwest::StatusCode;
use rustix::process::Signal;
use startline::fakes::smee::{Smee, reserialise};

use super::{FakeReceiver, SECRET, closed_port, outcome, replay, signature};
use crate::harness::{Process, tools, until};

/// Formatted as GitHub does: compact, and with unsorted keys.
const PING: &str = r#"{"zen":"Ünïcode \"and\" <b>\n","hook_id":88,"hook":{"type":"App","id":88}}"#;

/// Posts to a channel as GitHub does, through a proxy that adds a header.
pub async fn post(channel: &str, event: &str, body: &str, secret: &str) {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = (client.post(format!("{channel}?admin=1")).body(body.to_owned()))
        .header("content-type", "application/json")
        .header("x-forwarded-for", "192.0.2.1")
        .header("x-github-event", event)
        .header("x-github-delivery", format!("6f1c2a90-1618-11f1-8000-{:012x}", fastrand::u32(..)))
        .header("x-hub-signature-256", signature(secret, body));
    assert_eq!(request.send().await.unwrap().status(), StatusCode::OK);
}

async fn relay(arguments: &[&str]) -> Process {
    let mut process = Process::start(&mut replay(arguments));
    process.logs("relaying").await;
    process
}

async fn interrupt(process: &mut Process) -> i32 {
    process.signal(Signal::INT);
    process.exit().await.code().unwrap()
}

#[tokio::test]
async fn a_new_channel_is_relayed_with_its_signatures_across_a_reconnection() {
    let (receiver, smee) = (FakeReceiver::open().await, Smee::serve().await.unwrap());
    let mut relay = relay(&["--smee", &smee.url("new"), "--to", &receiver.url]).await;
    let channel = relay.log().split(' ').nth(1).unwrap().to_owned();
    let name = channel.rsplit('/').next().unwrap();

    smee.send_raw(name, "not JSON");
    post(&channel, "ping", PING, SECRET).await;
    relay.logs("ping -> 202 accepted").await;
    smee.hang_up();
    until("it is back on the same channel", async || smee.subscribers(name) == 1).await;
    post(&channel, "star", PING, SECRET).await;
    relay.logs("star -> 202 accepted").await;

    assert_eq!(interrupt(&mut relay).await, 0);
    for words in ["skipped a message: it is not a JSON object", "the relay hung up", "2 accepted, 0 failed"] {
        assert!(relay.log().contains(words), "{words}");
    }
    let (headers, body) = receiver.requests().remove(0);
    assert_eq!((&*body, headers.get("x-forwarded-for")), (PING, None));
}

#[tokio::test]
async fn a_wrongly_signed_delivery_is_refused_when_relayed_and_again_when_replayed() {
    let (receiver, smee) = (FakeReceiver::open().await, Smee::serve().await.unwrap());
    let (channel, recording) = (smee.url("c"), receiver.file("recording", ""));
    let mut relay = relay(&["--smee", &channel, "--to", &receiver.url, "--record", &recording]).await;
    post(&channel, "ping", PING, "a guess").await;
    post(&channel, "ping", PING, SECRET).await;
    relay.logs("202 accepted").await;
    assert_eq!(interrupt(&mut relay).await, 1);

    let (code, output) = outcome(&mut receiver.replay(&[&recording])).await;
    let lines: Vec<_> = output.lines().collect();
    assert!(lines[0].contains(":1: ping -> 401") && lines[0].contains("not signed again"), "{output}");
    assert!(lines[1].ends_with(":2: ping -> 202 accepted"), "{output}");
    assert_eq!(code, 1);
}

#[tokio::test]
async fn what_is_recorded_while_the_receiver_is_down_can_be_replayed_later() {
    let (receiver, smee, (_socket, closed)) = (FakeReceiver::open().await, Smee::serve().await.unwrap(), closed_port());
    let (channel, recording) = (smee.url("c"), receiver.file("recording", ""));
    let mut relay = relay(&["--smee", &channel, "--to", &closed, "--record", &recording]).await;
    post(&channel, "ping", PING, SECRET).await;
    post(&channel, "star", PING, SECRET).await;
    relay.logs("star -> cannot reach").await;
    drop(relay);

    let (code, output) = outcome(&mut receiver.replay(&[&recording])).await;
    assert!(code == 0 && output.ends_with("2 accepted, 0 failed\n"), "{output}");
}

#[tokio::test]
async fn a_url_that_is_no_channel_ends_the_command_and_a_relay_that_is_down_does_not() {
    let (receiver, smee, (_socket, closed)) = (FakeReceiver::open().await, Smee::serve().await.unwrap(), closed_port());
    let (code, output) = outcome(&mut replay(&["--smee", &smee.url(""), "--to", &receiver.url])).await;
    assert!(code == 1 && output.contains("is not a smee channel: it answered 404"), "{output}");

    let relay = Process::start(&mut replay(&["--smee", &closed, "--to", &receiver.url]));
    until("it has tried twice", async || relay.log().matches("Connection refused").count() >= 2).await;
}

#[tokio::test]
async fn the_fake_smee_rewrites_json_as_node_does() {
    let Some(tools) = tools() else { return };
    let json = r#"{ "b": [1.0, -0, 1e21, 1.5e-7, 0.000001, 9007199254740993, -12.50, 1e20, true, null, {}],
        "10": "\/\u003c\u2028\u001B\u007f\t\ud83d\ude00é", "2": 1, "02": 2, "a": 1, "b2": [], "a": 3 }"#;
    let script = "process.stdout.write(JSON.stringify(JSON.parse(process.argv[1])))";
    let mut node = std::process::Command::new(tools.join("node"));
    assert_eq!(outcome(node.env_clear().args(["-e", script, json])).await, (0, reserialise(json).unwrap()));
}

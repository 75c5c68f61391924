//! `doctor --credentials`, with real sockets and no cluster: checks of the files, the proxy and the CA.

use startline::fakes::Clock;
use startline::fakes::github::{AppKey, GitHub, Operation};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::{Report, doctor};
use crate::harness::{Background, free_address};
use crate::test_env::{APP_ID, TestCa};

/// An HTTP proxy that requires a password, and tunnels every request to `server`.
async fn proxy(listener: TcpListener, server: std::net::SocketAddr) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
            if !head.to_lowercase().contains("proxy-authorization") {
                return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
        });
    }
}

#[tokio::test]
async fn a_credentials_directory_is_checked_before_anything_is_installed() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let (dir, ca) = (tempfile::tempdir().unwrap(), TestCa::new());
    let github = GitHub::new("https://127.0.0.1", Clock::system(), 1);
    let server = github.serve(Some(ca.issue())).await.unwrap();
    let path = |name: &str| dir.path().join(name).to_str().unwrap().to_owned();
    let write = |name: &str, content: &str| std::fs::write(path(name), content).unwrap();
    let run = |more: &[&str]| doctor(&[&["--credentials", &path("")], more].concat());

    Report::of(run(&[])).await.assert_fails("credential", &["contains no credential directory"]);
    std::fs::create_dir(path("default")).unwrap();
    write("default/github_url", &github.url());
    write("default/github_app_id", APP_ID);
    Report::of(run(&[])).await.assert_fails("credential", &["github_app_private_key is missing"]);
    write("default/github_app_private_key", &AppKey::shared().pkcs1);
    Report::of(run(&[])).await.assert_fails("ca", &["not trusted", "caBundle.configMap", "--ca-file"]);
    let (ca_file, acme) = (path("ca.crt"), format!("{}/acme", github.url()));
    let trusting = || run(&["--ca-file", &ca_file, "--url", &acme]);
    Report::of(trusting()).await.assert_fails("ca", &["cannot use the CA file"]);
    write("ca.crt", &ca.pem());
    Report::of(trusting()).await.assert_fails("key", &["github_app_id"]);
    github.add_app_key(APP_ID, AppKey::shared());
    Report::of(trusting()).await.assert_fails("installation", &["not installed"]);
    github.install_app(APP_ID, "acme");

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let _proxy = Background::run(proxy(listener, server.address));
    let through = async |proxy: String| {
        let mut command = trusting();
        command.env("HTTPS_PROXY", proxy);
        Report::of(command).await
    };
    let absent = free_address();
    let report = through(format!("http://me:hunter2@{absent}")).await;
    report.assert_fails("connection", &[&format!("through the proxy http://{absent}"), "HTTPS_PROXY"]);
    assert!(!report.problems().contains("hunter2"));
    through(format!("http://{address}")).await.assert_fails("connection", &["proxy authorization required"]);

    github.record_requests();
    let report = through(format!("http://me:hunter2@{address}")).await;
    assert_eq!(report.ids("pass"), "credential connection ca clock key installation permissions runner-service");
    assert_eq!(report.problems(), "");
    let writes = github.take_requests().into_iter().filter(|request| request.method != "GET");
    let tokens = [Operation::InstallationToken, Operation::RegistrationToken, Operation::RunnerRegistration];
    assert_eq!(writes.map(|request| request.operation).collect::<Vec<_>>(), tokens);
    assert_eq!((github.scale_sets(), github.runners()), (vec![], vec![]));
}

//! Which requests the console accepts, and how it sanitises hostile text.

use super::*;
use crate::fakes::cluster::Resource;

#[tokio::test(start_paused = true)]
async fn only_a_loopback_host_is_answered() {
    let world = World::with_pool(json!({})).await;
    for path in ["/", "/api/status", "/api/faults"] {
        let status = async |host| send(console(&world), Request::get(path).header("host", host)).await.0;
        for host in ["localhost", "LOCALHOST:9", "127.0.0.1:8081", "[::1]:8081"] {
            assert_eq!(status(host).await, StatusCode::OK, "{host}");
        }
        for host in ["", "site.example", "localhost.example", "127.0.0.1.example", "site@localhost", "10.0.0.7:8081"] {
            assert_eq!(status(host).await, StatusCode::FORBIDDEN, "{host}");
        }
        assert_eq!(send(console(&world), Request::get(path)).await.0, StatusCode::FORBIDDEN);
    }
}

#[tokio::test(start_paused = true)]
async fn another_site_may_link_to_the_page_and_nothing_else() {
    let world = World::with_pool(json!({})).await;
    for (header, value) in [("sec-fetch-site", "same-site"), ("origin", "http://localhost:3000"), ("origin", "null")] {
        assert_eq!(send(console(&world), request("/").header(header, value)).await.0, StatusCode::OK);
        assert_eq!(
            send(console(&world), request("/api/why?job=1").header(header, value)).await.0,
            StatusCode::FORBIDDEN
        );
    }
    let own = request("/api/status").header("origin", "http://localhost:8081").header("sec-fetch-site", "same-origin");
    assert_eq!(send(console(&world), own).await.0, StatusCode::OK);
    assert_eq!(
        send(console(&world), request("/api/faults/outage").method("POST")).await.0,
        StatusCode::METHOD_NOT_ALLOWED
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_says_that_it_is_not_the_leader() {
    let world = World::with_pool(json!({})).await;
    let follower = world.start();
    world.advance(secs(5)).await;
    let (status, body) = send(follower.controller.console().router(None), request("/api/status")).await;
    assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
    assert_contains(&body, &["not the leader"]);
    assert_contains(&send(follower.ops, request("/metrics")).await.1, &["\nstartline_leader 0"]);
}

#[tokio::test(start_paused = true)]
async fn hostile_names_stay_short_and_plain_on_every_surface() {
    let world = World::with_pool(json!({})).await;
    let hostile = format!("<script>\x1b[2J\u{9b}\u{202e}\n{}", "x".repeat(1_000_000));
    let unmatched = world.github.queue(Job::new("acme/web", &[&hostile]).named(&hostile));
    world.advance(secs(1)).await;
    world.github.configure(|settings| settings.webhooks = false);
    let running = world.github.queue(world.job().named(&hostile).held());
    world.advance(mins(1)).await;

    let mut surfaces = vec![json!(why(&world, unmatched).await), json!(why(&world, running).await)];
    surfaces.push(get(&world, "/api/activity").await);
    assert!(surfaces.iter().all(|surface| surface.to_string().contains("<script>")));
    surfaces.push(json!(world.cluster.list(Resource::Events)));
    for text in surfaces.iter().map(Value::to_string) {
        assert!(text.len() < 5000 && !text.contains(['\u{9b}', '\u{202e}']), "{text}");
        assert!(!text.contains("\\u001b") && !text.contains("\\n"), "{text}");
    }
    assert!(!scrape(&world).await.contains("script"));
}

use super::*;

fn series(text: &str) -> usize {
    text.lines().filter(|line| !line.starts_with('#')).count()
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn ten_thousand_job_names_add_no_series_and_the_oldest_shows() {
    let world = World::with_pool(json!({"maxRunners": 0})).await;
    world.deliver("queued", json!({"id": 1})).await;
    world.advance(secs(20)).await;
    let before = series(&scrape(&world).await);
    for id in 2..=10_000 {
        world.deliver("queued", json!({"id": id, "run_id": id, "name": format!("job {id}")})).await;
    }
    world.advance(secs(1)).await;

    assert_eq!(series(&scrape(&world).await), before);
    assert_eq!(metric(&world, r#"jobs_waiting{pool="linux"}"#).await, Some(10_000.0));
    assert_eq!(metric(&world, r#"oldest_waiting_job_seconds{pool="linux",reason="PoolFull"}"#).await, Some(21.0));
    assert_eq!(metric(&world, r#"deliveries_total{result="accepted"}"#).await, Some(10_000.0));
    let jobs = &get::<Value>(&world, "/api/activity").await["jobs"];
    assert_eq!((&jobs["total"], jobs["items"].as_array().unwrap().len()), (&json!(10_000), 100));
    assert_eq!(get::<Value>(&world, "/api/activity?search=JOB+9999").await["jobs"]["total"], 1);

    world.delete_pool("linux").await;
    world.advance(secs(5)).await;
    assert!(!scrape(&world).await.contains("linux"));
}

#[tokio::test(start_paused = true)]
async fn queue_to_start_counts_the_wait_before_a_job_is_assigned() {
    for webhooks in [true, false] {
        let world = World::with_pool(json!({"maxRunners": 1})).await;
        world.github.configure(|settings| settings.webhooks = webhooks);
        let jobs = world.queue_jobs(2, || world.job().lasting(secs(200)));
        world.settle(&jobs).await;
        for (series, value) in [
            (r#"queue_to_start_seconds_bucket{pool="linux",le="10"}"#, 1.0),
            (r#"queue_to_start_seconds_bucket{pool="linux",le="120"}"#, 1.0),
            (r#"queue_to_start_seconds_bucket{pool="linux",le="300"}"#, 2.0),
            (r#"queue_to_start_seconds_bucket{pool="linux",le="+Inf"}"#, 2.0),
            (r#"jobs_started_total{pool="linux"}"#, 2.0),
            ("leader", 1.0),
        ] {
            assert_eq!(metric(&world, series).await, Some(value), "{series} in {}", scrape(&world).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_count_that_is_stuck_high_shows_as_a_disagreement_and_as_no_waiting_job() {
    let world = World::with_pool(json!({})).await;
    world.github.configure(|settings| settings.assigned_overcount = 15);
    world.advance(mins(10)).await;
    assert_eq!(metric(&world, r#"jobs_set_aside{pool="linux",view="scale_set"}"#).await, Some(15.0));
    assert!(metric(&world, r#"disagreements_total{pool="linux",reason="count_too_high"}"#).await >= Some(1.0));
    let activity: Value = get(&world, "/api/activity").await;
    assert_eq!(
        (&activity["jobs"]["total"], &activity["repairs"]["items"][0]["kind"]),
        (&json!(0), &json!("CountTooHigh"))
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "slow; scripts/test runs it"]
async fn the_chart_keeps_one_hour() {
    let world = World::with_pool(json!({})).await;
    world.advance(mins(70)).await;
    world.queue_jobs(3, || world.job().held());
    world.advance(secs(20)).await;
    let samples: Vec<Value> = get(&world, "/api/history?pool=linux").await;
    let (first, last) = (&samples[0], &samples[samples.len() - 1]);
    assert_eq!(last["time"].as_i64().unwrap() - first["time"].as_i64().unwrap(), 3595);
    assert_eq!((&first["busy"], &last["busy"]), (&json!(0), &json!(3)));
}

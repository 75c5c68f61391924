//! A database that is away, locked or full.

use super::*;
use crate::history::{Backend, buffer::CAPACITY};

#[tokio::test]
async fn rows_wait_while_a_file_is_full_or_locked_and_are_written_afterwards() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::new(Location::File(dir.path().join("history.db")));
    let recorder = leader(&store, "one", 0);
    execute(&store, "PRAGMA max_page_count = 1").await;
    (0..500).for_each(|index| recorder.record_runner(runner(&index.to_string(), 1000)));
    let problem = recorder.flush().await.unwrap_err();
    assert!(problem.message.contains("full") && problem.fix.contains("disk space"), "{problem}");

    // Each failure gives the recorder a new connection, and the limit on pages ended with the old one.
    let other = Store::new(store.location().clone());
    execute(&other, "BEGIN IMMEDIATE").await;
    execute(&store, "PRAGMA busy_timeout = 0").await;
    let problem = recorder.flush().await.unwrap_err();
    assert!(problem.message.contains("locked") && recorder.health().problem == Some(problem));
    assert!(store.jobs(&Query::default(), at(DAY)).await.is_ok(), "a lock does not keep readers out");

    execute(&other, "ROLLBACK").await;
    recorder.flush().await.unwrap();
    let health = recorder.health();
    assert_eq!((health.problem, health.buffered_rows, health.lost_rows), (None, 0, 0));
    assert_eq!(number(&store, "COUNT(*)", "startline_jobs").await, Some(500));
}

#[tokio::test]
async fn rows_beyond_the_buffer_are_counted_and_shown_as_a_gap_in_every_answer_that_covers_them() {
    on_each_database(async |store| {
        let recorder = leader(&store, "one", 3000);
        let hosted = |index: usize| Row {
            id: index.to_string(),
            source: Some(Source::Other as i64),
            has_job: Some(1),
            ended_at: Some(START + 2000),
            ..Row::default()
        };
        (0..CAPACITY / 2 + 7).for_each(|index| recorder.record_job(hosted(index)));
        recorder.record_runner(runner("ours", 2500));
        assert_eq!((recorder.health().buffered_rows, recorder.health().lost_rows), (CAPACITY / 2 + 1, 7));
        for _ in 0..2 {
            recorder.flush().await.unwrap();
        }

        let (covering, now) = (period(1000, 2600), at(3000));
        let coverages = [
            store.jobs(&covering, now).await.unwrap().coverage,
            store.cost(&covering, now).await.unwrap().coverage,
            store.waits(&covering, now).await.unwrap().coverage,
            store.sizes(&covering, now).await.unwrap().coverage,
            store.jobs(&period(1000, 2000), now).await.unwrap().coverage,
        ];
        let losses =
            coverages.map(|coverage| coverage.gaps.iter().filter(|gap| gap.cause.ends_with("lost 7 rows")).count());
        assert_eq!(losses, [1, 1, 1, 1, 0]);
    })
    .await;
}

#[tokio::test]
async fn a_reader_creates_nothing_and_says_what_is_missing() {
    on_each_database(async |store| {
        let problem =
            store.jobs(&Query::default(), at(0)).await.err().map(|problem| problem.message).unwrap_or_default();
        match store.location() {
            Location::File(path) => assert!(problem.contains("no such file") && !path.exists()),
            other => assert_eq!(problem.contains("holds no history"), other.backend() == Backend::Postgres),
        }
    })
    .await;
}

#[tokio::test]
async fn a_short_outage_in_which_the_leader_changed_is_a_gap() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::new(Location::File(dir.path().join("history.db")));
    leader(&store, "old", 1000).flush().await.unwrap();
    let (new, other) = (leader(&store, "new", 1020), Store::new(store.location().clone()));
    execute(&other, "BEGIN IMMEDIATE").await;
    execute(&store, "PRAGMA busy_timeout = 0").await;
    new.flush().await.unwrap_err();
    execute(&other, "ROLLBACK").await;
    new.flush().await.unwrap();

    let [gap] = store.jobs(&Query::default(), at(1030)).await.unwrap().coverage.gaps.try_into().unwrap();
    assert!(gap.cause.contains("when the leader changed") && gap.until == at(1020), "{gap:?}");
}

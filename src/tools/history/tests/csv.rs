use super::*;
use crate::{
    history::tests::on_each_database,
    tools::{csv_file, history::jobs_csv},
};

/// Two jobs that agree in every column, one that was cancelled in the queue, a skipped one, and a re-run's copy.
const CLEAN: &str = "\
queued_at,started_at,completed_at,repository,workflow,job,labels,run_id,run_attempt,conclusion
2026-04-22T21:10:34Z,2026-04-22T21:10:36Z,2026-04-22T21:14:26Z,acme/shop,CI,tést,linux x64,24802861654,1,success
2026-04-22T21:10:34Z,2026-04-22T21:10:36Z,2026-04-22T21:14:26Z,acme/shop,CI,tést,linux x64,24802861654,1,success
2026-04-22T21:11:00Z,,2026-04-22T21:12:00Z,acme/shop,CI,=cmd(),linux,24802861655,2,cancelled
2026-04-22T21:11:00Z,2026-04-22T21:11:00Z,2026-04-22T21:11:00Z,acme/shop,CI,docs,linux,24802861655,2,skipped
2026-04-22T21:11:00Z,2026-04-22T20:00:00Z,2026-04-22T20:01:00Z,acme/shop,CI,lint,linux,24802861655,2,success
";

#[tokio::test]
async fn a_file_adds_its_jobs_once_and_so_does_an_export_of_them() {
    on_each_database(async |store| {
        assert_eq!(
            import(&store, CLEAN).await.unwrap(),
            Imported { added: 3, read: 3, left_out: 2, ..Imported::default() }
        );
        let stored = jobs(&store).await;
        let times = Vec::from_iter(stored.iter().map(|job| (job.wait_seconds, job.run_seconds)));
        assert_eq!(times, [(Some(2), Some(230)), (Some(2), Some(230)), (None, None)]);

        let rows = [jobs_csv::COLUMNS.map(Into::into).into()].into_iter().chain(stored.iter().map(jobs_csv::fields));
        let exported = csv_file::write(rows).unwrap();
        assert!(exported.starts_with(CLEAN.lines().next().unwrap()) && exported.contains(",'=cmd(),"), "{exported}");
        for again in [CLEAN, &exported] {
            assert_eq!(import(&store, again).await.unwrap().added, 0);
        }
        assert_eq!(jobs(&store).await, stored);
    })
    .await;
}

#[tokio::test]
async fn a_file_as_a_spreadsheet_saves_it_gives_the_same_jobs() {
    let clean = new_store();
    import(&clean, CLEAN).await.unwrap();
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let utf_16 = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for variant in [
        format!("\u{feff}sep=;\r\n{}", CLEAN.replace(',', ";").replace('\n', ";;\r\n")).into_bytes(),
        utf_16(&CLEAN.replace(',', "\t")),
        format!("\"Jobs, April\",,\n,,\n\n{}\n,,,\n{rows},,,\n\n", header.to_uppercase().replace('_', " "))
            .into_bytes(),
        CLEAN.replace("2026-04-22T", "22.04.2026 ").replace("Z,", " , ").replace("success", "Success").into_bytes(),
        CLEAN.replace("654,1", "654.0,1").replace('\n', "\r").into_bytes(),
    ] {
        let store = new_store();
        import(&store, &variant).await.unwrap();
        assert_eq!(jobs(&store).await, jobs(&clean).await, "{}", String::from_utf8_lossy(&variant));
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_safely_names_the_row_and_the_cause_and_stores_nothing() {
    let changed = |from: &str, to: &str| CLEAN.replace(from, to).into_bytes();
    for (content, cause) in [
        (Vec::new(), "is empty"),
        (b"PK\x03\x04".into(), "workbook"),
        (CLEAN.lines().next().unwrap().into(), "no finished job"),
        (changed("started_at", "began"), "the column started_at"),
        (changed("24802861655", "2.48029E+10"), "row 4: \"2.48029E+10\" in column 8 is not a whole number"),
        (changed("2026-04-22T21:12:00Z", "4/5/2026 21:12:00"), "row 4: \"4/5/2026 21:12:00\" in column 3 does not say"),
        (changed("2026-04-22T21:12:00Z", "2026-04-22T09:12:00Z"), "row 4: the job completes before"),
        (changed("=cmd()", "a, b"), "row 4: it has more fields"),
        (changed(",cancelled", ",\"cancelled"), "row 4: a field holds a line break"),
        (changed("acme/shop,CI,docs", "shop,CI,docs"), "row 5: \"shop\" in column 4 is not a repository"),
        (format!("{CLEAN}2026-04-22T21:11:00Z,2026").into(), "row 7: it has fewer fields"),
        (format!("{CLEAN}\"{}", "x".repeat(1 << 20)).into(), "longer than 64 KiB"),
        (CLEAN.chars().map(|letter| letter as u8).collect(), "row 2: its text is not UTF-8"),
    ] {
        let store = new_store();
        let problem = import(&store, content).await.unwrap_err();
        assert!(problem.message.contains(cause) && jobs(&store).await.is_empty(), "{cause}: {problem}");
    }
}

use super::*;
use crate::{
    history::GroupBy,
    tools::history::{pages, teams::Teams},
};

const JOBS: &str = "\
queued_at,started_at,completed_at,repository,job,pool,cpu_request,memory_request_gib,waited_for
2026-04-22 09:00:00,2026-04-22 09:00:30,2026-04-22 10:00:30,acme/web-shop,<script>alert(1)</script>,=cmd(),2,4,PoolFull
2026-04-22 09:00:00,2026-04-22 09:00:04,2026-04-22 09:30:04,acme/web-admin,test,linux,2,4,Ready
2026-04-22 09:00:00,2026-04-22 09:00:10,2026-04-22 09:15:10,acme/api,\x1b[2Jtest,linux,,,
";

async fn store_and_query() -> (Store, Query) {
    let store = new_store();
    import(&store, JOBS).await.unwrap();
    (store, Query { prices: Some("cpu=0.04,memory=0.005".parse().unwrap()), ..Query::default() })
}

#[tokio::test]
async fn the_cost_report_states_its_period_its_parts_and_what_it_leaves_out() {
    let (store, query) = store_and_query().await;
    let mut report = store.cost(&query, Timestamp::MAX).await.unwrap();
    report.coverage.backend = crate::history::Backend::Sqlite;
    insta::assert_snapshot!(pages::cost(&report).text(), @r"
    Cost by repository
    Jobs that ended from 2026-04-22 09:00:00 until 2026-04-22 10:00:31, UTC.

    REPOSITORY      JOBS  RUNNER-HOURS  CORE-HOURS  GIB-HOURS  COST  SHARE
    acme/web-shop      1          1.00        2.00       4.00  0.10    67%
    acme/web-admin     1          0.50        1.00       2.00  0.05    33%
    acme/api           1          0.25           -          -     -      -
    (start-up)         -          0.00        0.00       0.00  0.00     0%
    (idle)             -          0.00        0.00       0.00  0.00     0%
    (lost)             -          0.00        0.00       0.00  0.00     0%
    (total)            3          1.75        3.00       6.00  0.15   100%

    These are pods' requests, not the cloud's bill: unused room on nodes, disks and traffic are left out.
    Prices for an hour: cpu=0.04,memory=0.005.
    For 1 job with no recorded pod, only the time is known. Give --assume-requests, such as cpu=2,memory=4Gi.
    ");
}

#[tokio::test]
async fn names_stay_text_in_a_terminal_a_spreadsheet_and_a_browser() {
    let (store, query) = store_and_query().await;
    let by = |by| Query { by, ..query.clone() };
    let pages = [
        pages::cost(&store.cost(&by(GroupBy::Job), Timestamp::MAX).await.unwrap()),
        pages::waits(&store.waits(&by(GroupBy::Pool), Timestamp::MAX).await.unwrap()),
        pages::sizes(&store.sizes(&query, Timestamp::MAX).await.unwrap()),
    ];
    for page in &pages {
        let (html, csv) = (page.html(), page.csv().unwrap());
        assert!(html.contains("</table>") && !html.contains("<script") && !html.contains("http:"), "{html}");
        assert!(!page.text().contains('\x1b') && !csv.contains("\n=") && !csv.contains(",="), "{csv}");
    }
    assert!(pages[0].html().contains("&lt;script&gt;") && pages[0].html().contains("<svg"));
    assert!(pages[1].csv().unwrap().contains("\n'=cmd(),1,30,30,30,30,PoolFull 100%\n"));
}

#[tokio::test]
async fn a_repository_goes_to_the_team_that_names_it_or_else_to_the_first_pattern() {
    let (store, query) = store_and_query().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let teams = |content: &str| std::fs::write(&file, content).map(|()| Teams::read(file.path())).unwrap();
    let report = store.cost(&query, Timestamp::MAX).await.unwrap();
    let report =
        teams("Team;Repository\nweb;acme/web-*\nlater;acme/w*\nstaff;Acme/Web-Admin\n").unwrap().regroup(report);
    let rows = Vec::from_iter(report.rows.iter().map(|row| (&*row.key, row.amount.cpu_seconds)));
    assert_eq!(rows, [("web", 7200.0), ("staff", 3600.0), ("(no team)", 0.0)]);

    for (content, cause) in [("acme/a,x\nacme/a,y", "row 3"), ("shop,x", "not a repository"), ("acme/a,", "empty")] {
        assert!(teams(&format!("repository,team\n{content}")).err().unwrap().message.contains(cause), "{content}");
    }
}

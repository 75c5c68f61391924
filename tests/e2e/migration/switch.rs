//! The guide's order, there and back, under a steady stream of jobs.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use startline::fakes::github::Operation;

use super::Rehearsal;
use crate::availability::traffic::Stream;
use crate::harness::until;
use crate::installation::job;

/// Every job ran on its first assignment, and nobody so much as asked GitHub to delete a scale set.
async fn assert_no_job_lost(rehearsal: &Rehearsal, stream: Stream) {
    let (site, jobs) = (&rehearsal.site, stream.stop());
    site.until_succeeded(&jobs).await;
    assert_eq!(site.github.ledger().calls_to(Operation::DeleteScaleSet), 0);
    let jobs = jobs.iter().map(|job| site.github.job(*job).unwrap());
    assert!(jobs.clone().all(|job| job.assignments == 1));
    let longest = jobs.clone().map(|job| job.started_at.unwrap().duration_since(job.created_at)).max().unwrap();
    println!("MEASURED {} jobs; the longest from queued to running {:.1} s", jobs.len(), longest.as_secs_f64());
}

#[tokio::test]
async fn one_pool_moves_and_moves_back_while_arc_serves_another_and_no_job_is_lost() {
    let Some(rehearsal) = Rehearsal::new("linux", 1).await else { return };
    let site = &rehearsal.site;
    rehearsal.install_arc("other", "other", 0).await;
    let scale_set = rehearsal.scale_set("linux").id;
    let (long_on_arc, long_on_other) = (site.queue(1, job("linux").held()), site.queue(1, job("other").held()));
    site.until_running(&long_on_arc).await;
    let stream = Stream::start(site);

    rehearsal.follow("Save and convert").await;
    rehearsal.follow("Apply the pool").await;
    assert_eq!(rehearsal.run_by_arc(&stream.flows(3).await), 3);
    assert_eq!(site.status("linux").await["idle"], 0, "a pool that stands by keeps no warm runner");

    rehearsal.follow("Hold ARC's clean-up").await;
    rehearsal.follow("Uninstall the release").await;
    site.until_ready("linux").await;
    until("Startline runs the jobs", async || rehearsal.run_by_arc(&stream.flows(3).await) == 0).await;
    site.until_succeeded(&site.queue(1, job("other"))).await;
    // With ARC's last job over, only the hold keeps it from the scale set.
    site.finish(&long_on_arc).await;
    rehearsal.shell("kubectl -n $ARC_NS wait pods -l actions.github.com/scale-set-name=$SET --for=delete").await;
    stream.flows(3).await;
    rehearsal.follow("Make ARC forget the scale set").await;
    rehearsal.follow("Let ARC finish").await;
    let long_on_startline = site.queue(1, job("linux").held());
    site.until_running(&long_on_startline).await;
    assert_eq!(rehearsal.run_by_arc(&long_on_startline), 0);

    rehearsal.follow("Install the release again").await;
    assert_eq!(rehearsal.run_by_arc(&stream.flows(3).await), 0, "ARC is refused the session");
    rehearsal.follow("Give up the session").await;
    rehearsal.until_arc_listens("linux").await;
    rehearsal.follow("Stand by").await;
    rehearsal.follow("Delete the pool").await;
    until("ARC runs the jobs", async || rehearsal.run_by_arc(&stream.flows(3).await) == 3).await;
    site.finish(&[long_on_startline, long_on_other].concat()).await;

    let (records, own) = (site.namespace.api::<ConfigMap>(), ListParams::default().labels("startline.dev/record"));
    until("nothing is left of the pool", async || records.list(&own).await.unwrap().items.is_empty()).await;
    assert_eq!(rehearsal.run_by_arc(&stream.flows(2).await), 2);
    assert_eq!(rehearsal.scale_set("linux").id, scale_set);
    assert_no_job_lost(&rehearsal, stream).await;
}

#[tokio::test]
async fn a_scale_set_whose_name_is_no_dns_label_keeps_its_jobs_even_if_github_ignores_new_labels() {
    let Some(rehearsal) = Rehearsal::new("Linux_X64", 0).await else { return };
    let site = &rehearsal.site;
    site.github.switch(|github| github.patch_changes_labels = false);
    let scale_set = rehearsal.scale_set("Linux_X64").id;
    for step in ["Save and convert", "Apply the pool", "Hold ARC's clean-up", "Uninstall the release"] {
        rehearsal.follow(step).await;
    }
    let jobs = site.queue(2, job("Linux_X64"));
    site.until_reason("linux-x64", "LabelsDropped").await;
    rehearsal.follow("Make ARC forget the scale set").await;
    rehearsal.follow("Let ARC finish").await;
    site.until_succeeded(&[jobs, site.queue(2, job("Linux_X64"))].concat()).await;
    assert_eq!(rehearsal.scale_set("Linux_X64").id, scale_set);
    site.assert_no_harm();
}

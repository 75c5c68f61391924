//! The orders that the guide warns of.

use startline::fakes::github::{JobState, Operation, PodBehavior};

use super::{Rehearsal, arc};
use crate::harness::until;
use crate::installation::job;

#[tokio::test]
async fn uninstalling_first_deletes_the_scale_set_and_can_strand_its_jobs() {
    let Some(rehearsal) = Rehearsal::new("linux", 0).await else { return };
    let site = &rehearsal.site;
    site.github.switch(|github| github.deletion_strands_jobs = true);
    site.github.next_runners([PodBehavior::NeverConnects]);
    let assigned = site.queue(1, job("linux"))[0];
    site.until_pods(1).await;
    rehearsal.follow("Save and convert").await;
    rehearsal.shell("kubectl -n $ARC_NS wait pods --all --for=condition=Ready").await;

    rehearsal.follow("Uninstall the release").await;
    until("ARC has deleted the scale set", async || site.github.scale_sets().is_empty()).await;
    let queued_meanwhile = site.queue(2, job("linux"));
    rehearsal.shell("kubectl -n $POOL_NS apply -f pool.yaml").await;
    site.until_succeeded(&queued_meanwhile).await;
    assert_eq!(site.github.job(assigned).unwrap().state, JobState::Queued);
}

#[tokio::test]
async fn without_the_hold_arc_deletes_the_scale_set_once_it_is_quiet_and_startline_makes_another() {
    let Some(rehearsal) = Rehearsal::new("linux", 1).await else { return };
    let site = &rehearsal.site;
    let adopted = rehearsal.scale_set("linux").id;
    let on_arc = site.queue(1, job("linux").held());
    site.until_running(&on_arc).await;
    for step in ["Save and convert", "Apply the pool", "Uninstall the release"] {
        rehearsal.follow(step).await;
    }
    site.until_ready("linux").await;
    let on_startline = site.queue(1, job("linux").held());
    site.until_running(&on_startline).await;
    site.until_count("linux", "idle", 1).await;

    site.finish(&on_arc).await;
    until("GitHub has refused ARC twice", async || site.github.ledger().calls_to(Operation::DeleteScaleSet) > 2).await;
    assert_eq!(rehearsal.scale_set("linux").id, adopted, "all looks well while any job runs");

    site.finish(&on_startline).await;
    until("the warm runner is one of a new scale set", async || {
        let has_a_runner = site.github.scale_set("linux").is_some_and(|set| set.id != adopted && set.runners == 1);
        has_a_runner && site.github.runners().len() == 1
    })
    .await;
    site.until_succeeded(&site.queue(2, job("linux"))).await;
}

#[tokio::test]
async fn deleting_in_the_foreground_kills_arcs_running_jobs_despite_the_hold() {
    let Some(rehearsal) = Rehearsal::new("linux", 0).await else { return };
    let site = &rehearsal.site;
    let running = site.queue(1, job("linux").held());
    site.until_running(&running).await;
    arc::until_garbage_is_collected(site).await;

    rehearsal.follow("Hold ARC's clean-up").await;
    rehearsal.shell("helm uninstall $RELEASE -n $ARC_NS --cascade foreground").await;
    until("the job is killed", async || site.github.ledger().killed_jobs.iter().any(|it| it.job == running[0])).await;
}

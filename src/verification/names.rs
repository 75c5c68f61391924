//! Enum variants that users see in logs, Events and metrics. Renaming one in the code must not rename it there.

use std::fmt::Display;

use strum::VariantArray;

use crate::model::{HookResourceKind, Removal, RepairKind};

fn names<T: VariantArray + Display>() -> String {
    T::VARIANTS.iter().map(T::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn values_of_log_fields_keep_their_names() {
    assert_eq!(names::<Removal>(), "Removed Gone Busy");
    assert_eq!(names::<HookResourceKind>(), "Pod Secret Job");
}

#[test]
fn repairs_keep_their_metric_labels_and_event_reasons() {
    let all = |name: fn(&RepairKind) -> String| RepairKind::VARIANTS.iter().map(name).collect::<Vec<_>>().join(" ");
    assert_eq!(
        all(|kind| kind.name().into()),
        "missed_webhook stale_job approval_checked stale_assignment runner_failed runner_disrupted runner_gone \
         runner_offline runner_stuck node_lost start_timeout missing_secret orphan_registration count_too_high \
         count_too_low job_refuted"
    );
    assert_eq!(
        all(|kind| kind.event_reason()),
        "MissedWebhook StaleJob ApprovalChecked StaleAssignment RunnerFailed RunnerDisrupted RunnerGone \
         RunnerOffline RunnerStuck NodeLost StartTimeout MissingSecret OrphanRegistration CountTooHigh \
         CountTooLow JobRefuted"
    );
}

//! Builds webhook payloads and schedules their delivery.

use bytes::Bytes;
use serde_json::{Value, json};
use strum::{Display, IntoStaticStr};

use super::jobs::JobEntry;
use super::{Timer, World, fingerprint, seconds};
use crate::fakes::github::hooks::{Delivery, DeliveryResult};
use crate::fakes::github::{Conclusion, Interruption, JobState, JobStatus};
use crate::model::later;

#[derive(Clone, Copy, PartialEq, Eq, Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    Queued,
    Waiting,
    InProgress,
    Completed,
}

impl World {
    pub(super) fn send_job_event(&mut self, id: u64, action: Action) {
        let Some(job) = self.jobs.all.get(&id).filter(|_| self.settings.webhooks) else { return };
        let repository = &job.requirements.repository;
        let hooks: Vec<(u64, Option<u64>)> = (self.hooks.iter())
            .filter(|(_, hook)| hook.scope.as_ref().is_none_or(|scope| scope.covers(repository)))
            .filter_map(|(id, hook)| match &hook.app {
                Some(app) => Some((*id, Some(self.listening_installation(app, repository)?))),
                None => Some((*id, None)),
            })
            .collect();
        if hooks.is_empty() {
            return;
        }
        let runnable = job.status.state == JobState::Queued && !self.settings.oddities.no_labels_on_queued;
        let payload = self.payload(job, action);
        let delivery = Delivery {
            reports: runnable.then_some(id),
            action: Some(action.into()),
            repository: payload["repository"]["id"].as_u64(),
            ..self.delivery("workflow_job", &payload)
        };
        for (hook, installation) in hooks {
            if self.settings.outage || self.chance(self.settings.webhook_loss) {
                self.stats.deliveries_dropped += 1;
                self.log(format_args!("the {action} webhook of job {id} is lost"));
                continue;
            }
            let mut delivery = Delivery { hook, installation, ..delivery.clone() };
            if let Some(id) = installation {
                let mut payload = payload.clone();
                payload["installation"] = json!({"id": id});
                delivery.body = self.encode(&payload);
            }
            for _ in 0..=usize::from(self.chance(self.settings.webhook_duplicates)) {
                self.send(delivery.clone());
            }
        }
    }

    pub fn ping(&mut self, hook: u64) {
        let payload = json!({
            "zen": "Queues are for leaving.",
            "hook_id": hook,
            "hook": {"id": hook, "type": "Organization", "name": "web", "active": true, "events": ["workflow_job"]},
        });
        let delivery = self.delivery("ping", &payload);
        self.send(Delivery { hook, ..delivery });
    }

    fn delivery(&mut self, event: &'static str, payload: &Value) -> Delivery {
        Delivery {
            hook: 0,
            event,
            guid: self.uuid(),
            form: self.settings.form_encoding,
            body: self.encode(payload),
            reports: None,
            action: None,
            repository: None,
            installation: None,
            redelivery: false,
        }
    }

    fn encode(&self, payload: &Value) -> Bytes {
        let mut body = payload.to_string();
        if self.settings.form_encoding {
            body = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &body).finish();
        }
        body.into()
    }

    pub(super) fn send(&mut self, delivery: Delivery) {
        let due = later(self.now, self.settings.webhook_delay.draw(&mut self.random));
        self.timers.add(due, Timer::Deliver(delivery));
    }

    pub fn record_delivery(&mut self, delivery: &Delivery, result: DeliveryResult) {
        if result.is_success() {
            self.stats.deliveries_accepted += 1;
            if let Some(job) = delivery.reports.and_then(|job| self.jobs.all.get_mut(&job)) {
                job.status.reported_by_webhook.get_or_insert(self.now);
            }
        } else {
            self.stats.deliveries_failed += 1;
            let answer = if let DeliveryResult::Answered(status) = &result { status.as_str() } else { "no answer" };
            self.log(format_args!("a delivery to hook {} failed: {answer}", delivery.hook));
        }
    }

    /// The job as REST returns it.
    pub fn job_json(&self, job: &JobEntry) -> Value {
        let JobEntry { spec, status, .. } = job;
        let (state, conclusion) = match status.state {
            JobState::AwaitingApproval => ("waiting", None),
            JobState::Queued | JobState::Assigned => ("queued", None),
            JobState::Running => ("in_progress", None),
            JobState::Finished(conclusion) => ("completed", Some(conclusion)),
        };
        let cancelled_unstarted = conclusion == Some(Conclusion::Cancelled) && status.runner.is_none();
        let hosted_runner = status.runner.as_ref().map(|_| 1_000_000_000 + job.request_id);
        let api = format!("{}/repos/{}/actions", self.rest_url(), spec.repository);
        json!({
            "id": status.id,
            "run_id": status.run_id,
            "run_attempt": spec.attempt,
            "run_url": format!("{api}/runs/{}", status.run_id),
            "url": format!("{api}/jobs/{}", status.id),
            "html_url": format!("{}/{}/actions/runs/{}/job/{}", self.url, spec.repository, status.run_id, status.id),
            "workflow_name": "CI",
            "head_branch": spec.branch(),
            "head_sha": format!("{:040x}", fingerprint(status.run_id)),
            "name": spec.name,
            "status": state,
            "conclusion": conclusion.map(<&str>::from),
            "created_at": seconds(status.created_at),
            "started_at": seconds(status.started_at.unwrap_or(status.created_at)),
            "completed_at": status.finished_at.map(seconds),
            "steps": steps(status),
            "labels": spec.labels,
            "runner_id": job.runner.or(hosted_runner).or(cancelled_unstarted.then_some(0)),
            "runner_name": status.runner.as_deref().or(cancelled_unstarted.then_some("")),
            "runner_group_id": job.runner_group,
            "runner_group_name": job.runner_group.map(|group| self.group_name(group)),
        })
    }

    fn payload(&self, job: &JobEntry, action: Action) -> Value {
        let (owner, name) = job.spec.owner_and_name();
        let owner_id = fingerprint(owner) % 100_000_000;
        let mut payload = json!({
            "action": action.to_string(),
            "repository": {
                "id": fingerprint(&job.spec.repository) % 1_000_000_000,
                "name": name,
                "full_name": job.spec.repository,
                "private": !job.requirements.public,
                "html_url": format!("{}/{}", self.url, job.spec.repository),
                "owner": {"login": owner, "id": owner_id, "type": "Organization"},
            },
            "organization": {"login": owner, "id": owner_id},
            "sender": {"login": "github-actions[bot]", "id": 41_898_282, "type": "Bot"},
        });
        payload["workflow_job"] = self.with_oddities(self.job_json(job), action);
        if job.spec.gated {
            payload["deployment"] = json!({"id": job.request_id, "environment": "production", "task": "deploy"});
        }
        if self.settings.full_payloads {
            for link in 0..80 {
                let url = format!("{}/repos/{}/collections/{link}{{/number}}", self.rest_url(), job.spec.repository);
                payload["repository"][format!("collection_{link}_url")] = json!(url);
            }
        }
        payload
    }

    fn with_oddities(&self, mut job: Value, action: Action) -> Value {
        let oddities = self.settings.oddities;
        let (queued, completed) = (action == Action::Queued, action == Action::Completed);
        if queued && oddities.gated_job_looks_queued {
            job["status"] = json!("queued");
        }
        if queued && oddities.runner_on_queued {
            (job["runner_id"], job["runner_name"]) = (json!(5), json!("GitHub Actions 5"));
        }
        if action == Action::InProgress && oddities.no_runner_on_in_progress {
            (job["runner_id"], job["runner_name"]) = (Value::Null, Value::Null);
        }
        if (queued && oddities.no_labels_on_queued) || (completed && oddities.no_labels_on_completed) {
            job["labels"] = json!([]);
        }
        if let Some(fields) = job.as_object_mut().filter(|_| oddities.old_payloads) {
            fields.retain(|key, _| !(key.starts_with("runner_") || key == "run_attempt" || key == "created_at"));
        }
        job
    }
}

/// Every job that has started has one step. A runner that vanishes never ends it, and one that gets SIGTERM cancels it.
fn steps(job: &JobStatus) -> Value {
    let conclusion = match (job.interruption, job.state) {
        _ if job.runner.is_none() => return json!([]),
        (Some(Interruption::Signalled), _) => Some(Conclusion::Cancelled),
        (None, JobState::Finished(conclusion)) => Some(conclusion),
        _ => None,
    };
    json!([{
        "name": "Run",
        "number": 1,
        "status": if conclusion.is_some() { "completed" } else { "in_progress" },
        "conclusion": conclusion.map(<&str>::from),
        "completed_at": conclusion.and(job.finished_at).map(seconds),
    }])
}

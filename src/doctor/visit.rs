//! The caller's part: finding the installation, and asking its leader for the rest.

use std::path::Path;

use super::{
    check::{CA, CREDENTIAL, Check, DEFINITION, KUBERNETES, LEADER, REPLICAS, RIGHTS, Report, SECRETS, VERSION},
    cluster::{self, Workplace},
    examine::Findings,
    github::{self, Purpose},
    replicas::{Deployed, Installed, LAST_WORDS},
    route::Exposure,
    silence::{Silence, may_forward},
    webhook::Sender,
};
use crate::{
    clock::Clock,
    cluster::Cluster,
    github::{Credentials, GitHub, Transport},
    model::{Diagnostic, Scope},
};

pub struct Visit<'a> {
    /// The cluster and the controller's namespace, unless only its console is known.
    pub installation: Option<&'a (Cluster, String)>,
    /// Whether the leader is reached through its Lease and a port-forward.
    pub forwards: bool,
    pub sender: &'a Sender,
}

impl Visit<'_> {
    /// `ask` gets the leader's findings. It is dropped if there is no point.
    pub async fn make(&self, ask: impl Future<Output = Result<Findings, Diagnostic>>) -> Report {
        let Some((cluster, namespace)) = self.installation else {
            return Report::new(match ask.await {
                Ok(findings) => self.conclude(findings, None, Exposure::default()).await,
                Err(diagnostic) => vec![LEADER.troubled(&diagnostic)],
            });
        };
        let (version, deployments) = tokio::join!(cluster::version(cluster), cluster.controller_deployments(namespace));
        if version.failed() && deployments.as_ref().is_err_and(|error| error.code() != Some(403)) {
            return Report::new(vec![version]);
        }
        let Deployed { mut checks, installed, pods } = Deployed::observe(cluster, namespace, &deployments).await;
        let (answer, exposure, leader) =
            tokio::join!(ask, Exposure::observe(cluster, namespace), cluster.leader(namespace));
        let holder = leader.map(|leader| leader.map(|leader| leader.pod));
        let diagnostic = match answer {
            Ok(findings) => {
                checks.extend(self.conclude(findings, holder.ok().flatten(), exposure).await);
                return Report::new(checks);
            }
            Err(diagnostic) => diagnostic,
        };

        checks.push(version);
        checks.extend(without_leader(cluster, installed.as_ref()).await);
        // A controller that lacks a right or the definition exits, with words that say the same.
        let is_barred = checks.iter().any(|check| check.failed() && (check.is(RIGHTS) || check.is(DEFINITION)));
        checks.retain(|check| !(is_barred && check.is(REPLICAS) && check.message.contains(LAST_WORDS)));
        let is_down = checks.iter().any(|check| check.failed() && (check.is(SECRETS) || check.is(REPLICAS)));
        let is_explained = is_down || (is_barred && installed.is_some());
        if !is_explained {
            let is_absent = deployments.is_ok_and(|all| all.is_empty());
            let may_forward = may_forward(cluster, namespace).await;
            let silence = Silence { namespace, diagnostic, holder, pods, is_absent, may_forward };
            checks.push(if self.forwards { silence.judge() } else { silence.as_reported() });
        }
        checks.extend(exposure.checks);
        Report::new(checks)
    }

    async fn conclude(&self, findings: Findings, pod: Option<String>, exposure: Exposure) -> Vec<Check> {
        let leader = pod.filter(|_| self.forwards).unwrap_or_else(|| "the controller".into());
        let mut checks = vec![LEADER.pass(format!("{leader} leads, and its console answers"))];
        checks.extend(findings.version.as_deref().map(judge_version));
        let pings = self.sender.check(&findings.inlets, &exposure).await;
        checks.extend([exposure.checks, findings.checks, pings].into_iter().flatten());
        checks
    }
}

/// The leader's checks of the cluster, made with the caller's rights.
async fn without_leader(cluster: &Cluster, installed: Option<&Installed>) -> Vec<Check> {
    let Some(installed) = installed else { return vec![cluster::definition(cluster).await] };
    let place = Workplace {
        who: installed.account(),
        home: installed.home(),
        namespaces: &installed.namespaces(),
        cluster_name: installed.setting("STARTLINE_CLUSTER"),
    };
    cluster::workplace(cluster, &place).await.0
}

pub(super) fn judge_version(theirs: &str) -> Check {
    let ours = env!("CARGO_PKG_VERSION");
    if theirs == ours {
        return VERSION.pass(format!("the controller and this command are both {ours}"));
    }
    VERSION.warn(format!("the controller is {theirs}, and this command is {ours}"), "upgrade the older of the two")
}

pub fn no_cluster(diagnostic: &Diagnostic) -> Report {
    Report::new(vec![KUBERNETES.troubled(diagnostic)])
}

/// Checks a credentials folder from this machine, with no cluster. `scopes` are where pools will register.
pub async fn inspect_folder(folder: &Path, scopes: &[Scope], sender: &Sender) -> Report {
    let (credentials, transport) = match (Credentials::open(folder), Transport::network(sender.ca_file.as_deref())) {
        (Ok(credentials), Ok(transport)) => (credentials, transport),
        (credentials, transport) => {
            let flaws = [(CREDENTIAL, credentials.err()), (CA, transport.err())];
            return Report::new(
                flaws.iter().filter_map(|(id, diagnostic)| Some(id.troubled(diagnostic.as_ref()?))).collect(),
            );
        }
    };
    let (mut checks, mut planned) = (Vec::new(), Vec::new());
    for scope in scopes {
        match credentials.name_for(scope) {
            Ok(name) => planned.push((name, scope.clone())),
            Err(diagnostic) => checks.push(CREDENTIAL.troubled(&diagnostic)),
        }
    }
    let github = GitHub::new(transport, credentials.clone(), Clock::system());
    let (found, inlets) = github::examine(&github, &credentials, Purpose::Planned(&planned), Clock::system()).await;
    checks.extend(found);
    // Nothing listens at the App's address before the installation, so a ping has to be asked for.
    if sender.url.is_some() {
        checks.extend(sender.check(&inlets, &Exposure::default()).await);
    }
    Report::new(checks)
}

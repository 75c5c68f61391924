//! The kinds of object that the cluster keeps.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Pods,
    Secrets,
    ConfigMaps,
    Leases,
    /// Both the core group's and those of `events.k8s.io`, kept as they were written.
    Events,
    PodDisruptionBudgets,
    PersistentVolumeClaims,
    ServiceAccounts,
    Roles,
    RoleBindings,
    Nodes,
    RunnerPools,
}

use Resource::*;

impl Resource {
    pub const ALL: [Self; 12] = [
        Pods,
        Secrets,
        ConfigMaps,
        Leases,
        Events,
        PodDisruptionBudgets,
        PersistentVolumeClaims,
        ServiceAccounts,
        Roles,
        RoleBindings,
        Nodes,
        RunnerPools,
    ];

    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Pods => ("v1", "Pod", "pods"),
            Secrets => ("v1", "Secret", "secrets"),
            ConfigMaps => ("v1", "ConfigMap", "configmaps"),
            Leases => ("coordination.k8s.io/v1", "Lease", "leases"),
            Events => ("v1", "Event", "events"),
            PodDisruptionBudgets => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            PersistentVolumeClaims => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            ServiceAccounts => ("v1", "ServiceAccount", "serviceaccounts"),
            Roles => ("rbac.authorization.k8s.io/v1", "Role", "roles"),
            RoleBindings => ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
            Nodes => ("v1", "Node", "nodes"),
            RunnerPools => ("startline.dev/v1alpha1", "RunnerPool", "runnerpools"),
        }
    }

    pub(super) fn at(api_version: &str, plural: &str) -> Option<Self> {
        let api_version = if (api_version, plural) == ("events.k8s.io/v1", "events") { "v1" } else { api_version };
        Self::ALL.into_iter().find(|resource| resource.plural() == plural && resource.api_version() == api_version)
    }

    pub(super) fn api_version(self) -> &'static str {
        self.names().0
    }

    pub(super) fn kind(self) -> &'static str {
        self.names().1
    }

    pub(super) fn plural(self) -> &'static str {
        self.names().2
    }

    pub(super) fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// `name` as error messages write it: `pods`, but `leases.coordination.k8s.io`.
    pub(super) fn qualify(self, name: &str) -> String {
        match self.group() {
            "" => name.to_owned(),
            group => format!("{name}.{group}"),
        }
    }

    /// Its status is written through `/status` and nowhere else.
    pub(super) fn has_status(self) -> bool {
        matches!(self, Pods | PodDisruptionBudgets | PersistentVolumeClaims | Nodes | RunnerPools)
    }

    pub(super) fn has_generation(self) -> bool {
        matches!(self, Pods | PodDisruptionBudgets | RunnerPools)
    }

    pub(super) fn needs_version_to_update(self) -> bool {
        matches!(self, Leases | PodDisruptionBudgets | RunnerPools)
    }
}

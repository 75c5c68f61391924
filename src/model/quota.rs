//! What a runner is charged, and the quotas that it is charged to.

use std::{collections::BTreeMap, str::FromStr, sync::Arc};

use super::text::plain;

/// Thousandths of each resource's unit, by the resource's name.
pub type Amounts = BTreeMap<String, u64>;

/// One of a counted resource, such as `pods`.
pub const ONE: u64 = 1000;

/// A ResourceQuota as its status shows it, which is what the API server enforces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub name: Arc<str>,
    /// A pod counts only if it matches all of these. With any scope, nothing but pods counts.
    pub scopes: Vec<QuotaScope>,
    pub hard: Amounts,
    pub used: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuotaScope {
    Terminating(bool),
    BestEffort(bool),
    CrossNamespaceAffinity,
    /// Whether the pod's class is one of these. With no names, whether it has a class.
    PriorityClass(bool, Vec<String>),
    /// One that no pod matches, or that is newer than this build.
    Other,
}

/// What a quota's scopes ask about a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTraits {
    pub has_deadline: bool,
    pub is_best_effort: bool,
    pub has_cross_namespace_affinity: bool,
    pub priority_class: Option<String>,
}

impl QuotaScope {
    pub fn matches(&self, pod: &PodTraits) -> bool {
        match self {
            Self::Terminating(wanted) => pod.has_deadline == *wanted,
            Self::BestEffort(wanted) => pod.is_best_effort == *wanted,
            Self::CrossNamespaceAffinity => pod.has_cross_namespace_affinity,
            Self::PriorityClass(wanted, names) => {
                pod.priority_class.as_ref().is_some_and(|class| names.is_empty() || names.contains(class)) == *wanted
            }
            Self::Other => false,
        }
    }
}

/// A pod, and the Secret and PVCs that come with it. The resources have the names that [`charged_as`] gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub traits: PodTraits,
    pub pod: Amounts,
    pub other_objects: Amounts,
}

impl Charge {
    pub fn under(&self, scopes: &[QuotaScope], resource: &str) -> u64 {
        let of_pod = self.pod.get(resource).filter(|_| scopes.iter().all(|scope| scope.matches(&self.traits)));
        of_pod.or(self.other_objects.get(resource).filter(|_| scopes.is_empty())).copied().unwrap_or(0)
    }
}

/// All that one runner needs room for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunnerSize {
    pub runner: Charge,
    /// In a Kubernetes mode. It is created only once the runner has a job, so its room is reserved until then.
    pub job_pod: Charge,
}

impl RunnerSize {
    /// Large enough for a runner of either size.
    pub fn at_least(&self, other: &Self) -> Self {
        let mut size = self.clone();
        for (own, other) in [(&mut size.runner, &other.runner), (&mut size.job_pod, &other.job_pod)] {
            for (own, other) in [(&mut own.pod, &other.pod), (&mut own.other_objects, &other.other_objects)] {
                for (resource, amount) in other {
                    own.entry(resource.clone()).and_modify(|own| *own = *amount.max(own)).or_insert(*amount);
                }
            }
        }
        size
    }
}

/// A create that the API server refused because of a limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitRefusal {
    /// The resources of the quota that were exceeded. `None` if an admission rule refused, which gives no figures.
    pub quota: Option<Quota>,
    pub requested: Amounts,
    pub message: Arc<str>,
}

/// The value of `--quota`: what all pools together may request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstallationQuota(pub Amounts);

impl FromStr for InstallationQuota {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: String| format!("{why}; write it like cpu=200,memory=800Gi,nvidia.com/gpu=8");
        let mut amounts = Amounts::new();
        for item in text.split(',').map(str::trim) {
            let shown = plain(item, 60);
            let (name, quantity) =
                item.split_once('=').ok_or_else(|| refuse(format!("{shown:?} is not RESOURCE=AMOUNT")))?;
            let name = name.trim_end().trim_start_matches("requests.");
            let amount =
                thousandths(quantity.trim_start()).ok_or_else(|| refuse(format!("{shown:?} has no valid amount")))?;
            if !can_be_requested(name) {
                let known = "pods, cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME";
                return Err(refuse(format!("the resource of {shown:?} is none of {known}")));
            }
            if is_bytes(name) && (1..ONE << 20).contains(&amount) {
                return Err(refuse(format!("{shown:?} is under 1Mi, so it probably lacks a unit")));
            }
            let name = if name == "pods" { name.to_owned() } else { format!("requests.{name}") };
            if amounts.insert(name, amount).is_some() {
                return Err(refuse(format!("the resource of {shown:?} is given twice")));
            }
        }
        Ok(Self(amounts))
    }
}

pub(super) fn can_be_requested(name: &str) -> bool {
    let is_name =
        |part: &str| !part.is_empty() && part.chars().all(|own| own.is_ascii_alphanumeric() || "-_.".contains(own));
    match name.split_once('/') {
        Some((domain, name)) => {
            domain.contains('.') && !domain.starts_with("limits.") && is_name(domain) && is_name(name)
        }
        None if name.starts_with("hugepages-") => is_name(name),
        None => ["pods", "cpu", "memory", "ephemeral-storage"].contains(&name),
    }
}

/// One name for each resource that a quota can name in two ways.
pub fn charged_as(resource: &str) -> String {
    match resource {
        "cpu" | "memory" | "ephemeral-storage" => format!("requests.{resource}"),
        _ if resource.starts_with("hugepages-") => format!("requests.{resource}"),
        _ => resource.trim_start_matches("count/").to_owned(),
    }
}

pub(super) fn is_bytes(resource: &str) -> bool {
    resource.ends_with("memory") || resource.ends_with("storage") || resource.contains("hugepages-")
}

/// Reads a Kubernetes quantity. `None` if it is malformed or negative.
pub fn thousandths(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |letters: [&str; 6], letter| {
        letters.iter().zip(1..).find(|(known, _)| **known == letter).map(|(_, power)| power)
    };
    let unit = match quantity.strip_prefix(number)? {
        "" => 1.0,
        "m" => 1e-3,
        "u" => 1e-6,
        "n" => 1e-9,
        suffix if suffix.ends_with('i') => 1024_f64.powi(power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], suffix)?),
        suffix => 1000_f64.powi(power(["k", "M", "G", "T", "P", "E"], suffix)?),
    };
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| (number * unit * 1000.0).round() as u64)
}

/// `2.5` for CPU, and `1.5Gi` for memory.
pub fn show_amount(resource: &str, thousandths: u64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi")].into_iter().filter(|_| is_bytes(resource));
    let (shift, unit) = units.into_iter().find(|(shift, _)| thousandths >> shift >= ONE).unwrap_or((0, ""));
    format!("{}{unit}", (thousandths >> shift) as f64 / 1000.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_flag_is_read_with_the_names_that_a_resource_quota_has() {
        let InstallationQuota(amounts) = "cpu=2.5, memory = 1536Mi,requests.nvidia.com/gpu=8,pods=0".parse().unwrap();
        let shown: Vec<_> =
            amounts.iter().map(|(name, amount)| format!("{name}={}", show_amount(name, *amount))).collect();
        assert_eq!(shown, ["pods=0", "requests.cpu=2.5", "requests.memory=1.5Gi", "requests.nvidia.com/gpu=8"]);
    }

    #[test]
    fn a_malformed_quota_flag_is_refused_with_its_cause_and_an_example() {
        for (text, cause) in [
            ("", "not RESOURCE=AMOUNT"),
            ("cpu:200", "not RESOURCE=AMOUNT"),
            ("cpu=200 memory=8Gi", "no valid amount"),
            ("memory=800GB", "no valid amount"),
            ("cpu=-1", "no valid amount"),
            ("cpu=inf", "no valid amount"),
            ("memory=800", "lacks a unit"),
            ("gpu=8", "is none of"),
            ("limits.cpu=8", "is none of"),
            ("cpu=1,requests.cpu=2", "twice"),
        ] {
            let error = text.parse::<InstallationQuota>().unwrap_err();
            assert!(
                error.contains(cause) && error.ends_with("cpu=200,memory=800Gi,nvidia.com/gpu=8"),
                "{text}: {error}"
            );
        }
    }
}

//! ResourceQuotas. Admission adds each new object to `status.used`, and the quota controller takes it off again.
//!
//! Admission reads only a quota's status, so a new or edited quota takes effect once the controller has counted it.
//! Updates are not charged, so a PVC can grow beyond its quota.

mod controller;
mod quantity;
mod usage;

use std::time::Duration;

use serde_json::{Value, json};

pub use controller::QuotaController;
use quantity::Quantity;
use usage::{Amounts, add, amounts, cost, counts, is_in_scope, missing_requirements};

use super::failure::{ApiResult, Failure};
use super::store::{Key, Object, Store};
use super::write::{Caller, Part};
use super::{Cluster, Resource};

impl Cluster {
    /// Creates, replaces or deletes the ResourceQuota with this `spec`, such as `{"hard": {"cpu": "4"}}`. Unlike one that
    /// a client writes, it is counted and in force at once.
    pub fn set_quota(&self, namespace: &str, name: &str, spec: Option<Value>) {
        let key = Key::new(Resource::ResourceQuotas, namespace, name);
        let by = Caller { actor: self.actor, dry_run: false };
        self.with(|store| {
            let written = match (spec.map(|spec| json!({"metadata": {"name": name}, "spec": spec})), store.find(&key)) {
                (None, None) => return,
                (None, Some(_)) => store.delete(by, &key, &Value::Null),
                (Some(quota), None) => store.create(by, key.resource, namespace, quota),
                (Some(quota), Some(_)) => store.update(by, &key, Part::Main, quota),
            };
            assert!(written.is_ok(), "{key} was refused: {:?}", written.err());
            store.recount(&key);
        });
    }

    /// Sets a ResourceQuota named `pods` that limits the number of pods.
    pub fn set_pod_quota(&self, namespace: &str, limit: Option<usize>) {
        self.set_quota(namespace, "pods", limit.map(|limit| json!({"hard": {"pods": limit}})));
    }

    /// Sets how long freed room stays in `status.used`, as when the controller manager is overloaded.
    pub fn set_quota_lag(&self, lag: Duration) {
        self.with(|store| store.quota_controller.lag = lag);
    }
}

impl Store {
    /// Charges a new object to every quota that applies to it, or to none.
    ///
    /// This comes before the check for a duplicate name, so such a create stays charged until the next recount.
    pub fn charge_quotas(&mut self, key: &Key, object: &Value, dry_run: bool) -> ApiResult<()> {
        let applies = |quota: &&Object| tracks(quota, key.resource) && is_in_scope(&quota.value, key.resource, object);
        let quotas: Vec<_> = self.scan(Resource::ResourceQuotas, &key.namespace).filter(applies).cloned().collect();
        if quotas.is_empty() {
            return Ok(());
        }
        for quota in quotas.iter().filter(|_| key.resource == Resource::Pods) {
            if let Some(missing) = missing_requirements(&amounts(&quota.value["status"]["hard"]), object) {
                return Err(Failure::forbidden(
                    key,
                    &format!("failed quota: {}: must specify {missing}", quota.key.name),
                ));
            }
        }
        let mut cost = cost(key.resource, object, self.clock.wall());
        cost.retain(|name, amount| counts(name, key.resource) && amount.thousandths > 0);
        let charged = quotas.iter().map(|quota| charge(quota, &cost).map_err(|why| Failure::forbidden(key, &why)));
        for (charged, quota) in charged.collect::<ApiResult<Vec<_>>>()?.into_iter().zip(&quotas) {
            if !dry_run && charged != *quota.value {
                self.put(&quota.key, charged);
            }
        }
        Ok(())
    }
}

/// Writes each limit of a ResourceQuota in its canonical form, or says which is no quantity.
pub fn canonicalize(quota: &mut Value) -> ApiResult<()> {
    for (name, limit) in quota.pointer_mut("/spec/hard").and_then(Value::as_object_mut).into_iter().flatten() {
        let parsed =
            Quantity::parse(limit).ok_or_else(|| Failure::bad_request(format!("{name}: {limit} is no quantity")));
        *limit = parsed?.to_string().into();
    }
    Ok(())
}

/// The quota with `cost` added to its usage, or the reason why that does not fit.
fn charge(quota: &Object, cost: &Amounts) -> Result<Value, String> {
    let (hard, used) = (amounts(&quota.value["status"]["hard"]), amounts(&quota.value["status"]["used"]));
    let requested: Amounts = cost.clone().into_iter().filter(|(name, _)| hard.contains_key(name)).collect();
    let mut sum = used.clone();
    add(&mut sum, &requested);
    let exceeded: Vec<_> = requested.keys().filter(|name| sum[*name].thousandths > hard[*name].thousandths).collect();
    if exceeded.is_empty() {
        let mut charged = quota.to_value();
        charged["status"]["used"] = listed(&sum);
        return Ok(charged);
    }
    let [requested, used, limited] = [&requested, &used, &hard].map(|list| {
        let entries = exceeded.iter().map(|name| format!("{name}={}", list.get(*name).copied().unwrap_or_default()));
        entries.collect::<Vec<_>>().join(",")
    });
    Err(format!("exceeded quota: {}, requested: {requested}, used: {used}, limited: {limited}", quota.key.name))
}

fn tracks(quota: &Object, resource: Resource) -> bool {
    quota.value["status"]["hard"].as_object().is_some_and(|hard| hard.keys().any(|name| counts(name, resource)))
}

fn listed(amounts: &Amounts) -> Value {
    Value::Object(amounts.iter().map(|(name, amount)| (name.clone(), amount.to_string().into())).collect())
}

//! The Node and Lease that a real control plane needs before it will schedule anything.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::ApiResource;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::calls::retry;
use super::{Node, SERVES_LABEL, status};

/// More frequent than a kubelet's, so that a test can shorten the node controller's grace period.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const CORDON_TIMEOUT: Duration = Duration::from_secs(90);

impl Node {
    pub(super) async fn run_heartbeat(&self) {
        let mut registered = None;
        loop {
            let machine = self.0.machines.read(|machines| machines.machine);
            if registered.replace(machine) != Some(machine) {
                self.register(machine).await;
            }
            self.renew_lease(machine).await;
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    /// Returns once the control plane has updated the taint, so that the next pod is scheduled against the new state.
    pub(super) async fn cordon(&self, machine: u32, cordoned: bool) {
        self.register(machine).await;
        let (nodes, name) = (self.nodes(), self.machine_name(machine));
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"spec": {"unschedulable": cordoned}})));
        retry(|| nodes.patch(&name, &params, &patch)).await;
        let is_tainted = |node: DynamicObject| {
            let mut taints = node.data["spec"]["taints"].as_array().into_iter().flatten();
            taints.any(|taint| taint["key"] == "node.kubernetes.io/unschedulable")
        };
        let reaction = async {
            while retry(|| nodes.get(&name)).await.is_some_and(|node| is_tainted(node) != cordoned) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        if timeout(CORDON_TIMEOUT, reaction).await.is_err() {
            tracing::warn!(node = name, "no node controller reacted to the cordon");
        }
    }

    pub(super) async fn deregister(&self, machine: u32) {
        let (nodes, name, params) = (self.nodes(), self.machine_name(machine), DeleteParams::default());
        retry(|| nodes.delete(&name, &params)).await;
    }

    async fn register(&self, machine: u32) {
        let name = self.machine_name(machine);
        let capacity = json!({"cpu": "100000", "memory": "1Pi", "ephemeral-storage": "1Pi", "pods": "100000"});
        let ready = status::condition("Ready", true, Some("KubeletReady"), self.0.clock.wall());
        let mut node = DynamicObject::new(&name, &ApiResource::erase::<core::Node>(&())).data(json!({
            "spec": {"unschedulable": self.0.machines.read(|machines| !machines.schedulable)},
            "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
        }));
        let labels = [
            ("kubernetes.io/hostname", name.as_str()),
            ("kubernetes.io/os", "linux"),
            (SERVES_LABEL, self.0.namespace.as_deref().unwrap_or_default()),
        ];
        node.metadata.labels = Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
        let (nodes, params) = (self.nodes(), PostParams::default());
        retry(|| nodes.create(&params, &node)).await;
    }

    async fn renew_lease(&self, machine: u32) {
        let name = self.machine_name(machine);
        let lease = Lease {
            metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
            spec: Some(LeaseSpec { renew_time: Some(MicroTime(self.0.clock.wall())), ..LeaseSpec::default() }),
        };
        let leases = Api::<Lease>::namespaced(self.0.client.clone(), "kube-node-lease");
        let (params, patch) = (PatchParams::apply("fake-node"), Patch::Apply(lease));
        retry(|| leases.patch(&name, &params, &patch)).await;
    }

    fn nodes(&self) -> Api<DynamicObject> {
        Api::all_with(self.0.client.clone(), &ApiResource::erase::<core::Node>(&()))
    }
}

//! Whether a PVC with no StorageClass would get a volume.

use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Cluster, Error, call::call};

/// A driver that provisions runs on nearly every node, so a few of them tell.
const NODES_READ: u32 = 100;
/// Kubernetes has handed its own provisioners' work to these CSI drivers.
const MIGRATED: [(&str, &str); 7] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/azure-file", "file.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

impl Cluster {
    /// The inner error says why it would not.
    pub async fn check_default_storage(&self) -> Result<Result<(), String>, Error> {
        let (classes, nodes) =
            (Api::<StorageClass>::all(self.client.clone()), Api::<CSINode>::all(self.client.clone()));
        let (all, some) = (ListParams::default(), ListParams::default().limit(NODES_READ));
        let (classes, nodes) = tokio::try_join!(call(|| classes.list(&all)), call(|| nodes.list(&some)))?;
        let drivers = nodes.items.into_iter().flat_map(|node| node.spec.drivers).map(|driver| driver.name);
        Ok(check(&classes.items, &Vec::from_iter(drivers)))
    }
}

/// A CSIDriver object does not show that its driver runs, so `drivers` are those that have registered on a node.
fn check(classes: &[StorageClass], drivers: &[String]) -> Result<(), String> {
    let is_default = |class: &&StorageClass| {
        class.annotations().get("storageclass.kubernetes.io/is-default-class").is_some_and(|value| value == "true")
    };
    let class = classes.iter().filter(is_default).max_by_key(|class| class.creation_timestamp());
    let class = class.ok_or("the cluster has no default StorageClass")?;
    let (name, provisioner) = (class.name_any(), class.provisioner.as_str());
    let driver = MIGRATED.iter().find(|(old, _)| *old == provisioner).map_or(provisioner, |(_, driver)| driver);
    match driver.split_once('/') {
        Some(("kubernetes.io", _)) => Err(format!("the default StorageClass {name} provisions no volumes")),
        // Such as rancher.io/local-path. It is no CSI driver, and comes together with its class.
        Some(_) => Ok(()),
        None if drivers.iter().any(|own| own == driver) => Ok(()),
        None => Err(format!("the default StorageClass {name} needs the driver {driver}, which no node has")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_default_class_whose_provisioner_runs_gives_volumes() {
        let why_not = |is_default: bool, provisioner: &str, drivers: &[&str]| {
            let annotations = json!({"storageclass.kubernetes.io/is-default-class": is_default.to_string()});
            let class = json!({"metadata": {"name": "gp2", "annotations": annotations}, "provisioner": provisioner});
            let drivers = Vec::from_iter(drivers.iter().map(ToString::to_string));
            check(&[serde_json::from_value(class).unwrap()], &drivers).err().unwrap_or_default()
        };
        assert_eq!(why_not(true, "kubernetes.io/aws-ebs", &["ebs.csi.aws.com"]), "");
        assert_eq!(why_not(true, "rancher.io/local-path", &[]), "");
        assert!(
            why_not(true, "kubernetes.io/aws-ebs", &["efs.csi.aws.com"]).contains("ebs.csi.aws.com, which no node has")
        );
        assert!(why_not(true, "kubernetes.io/no-provisioner", &[]).contains("provisions no volumes"));
        assert!(why_not(false, "rancher.io/local-path", &[]).contains("no default"));
    }
}

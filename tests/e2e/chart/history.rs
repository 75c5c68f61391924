//! Where the chart keeps history. `real_node::install` runs its PostgreSQL.

use serde_json::json;

use super::{Helm, controller, of_kind, settings, values};

#[test]
fn the_charts_postgresql_keeps_its_volume_and_admits_only_the_controller() {
    let Some(helm) = Helm::new() else { return };
    let egress = json!([{"ports": [{"port": 443}]}]);
    let objects = helm
        .objects(&values(json!({"history": {"postgresql": {"enabled": true}}, "networkPolicy": {"egress": egress}})));
    let own =
        |kind| of_kind(&objects, kind).into_iter().find(|it| it["metadata"]["name"] == "startline-history").unwrap();
    assert_eq!(own("PersistentVolumeClaim")["metadata"]["annotations"]["helm.sh/resource-policy"], "keep");

    let (deployment, database) = (&of_kind(&objects, "Deployment")[0]["spec"], &own("StatefulSet")["spec"]);
    let policy = &own("NetworkPolicy")["spec"];
    assert_eq!(policy["podSelector"], database["selector"]);
    assert!(
        policy["ingress"]
            .as_array()
            .unwrap()
            .iter()
            .all(|rule| rule["from"] == json!([{"podSelector": deployment["selector"]}]))
    );
    let of_controller =
        of_kind(&objects, "NetworkPolicy").into_iter().find(|it| it["metadata"]["name"] == "startline").unwrap();
    assert!(
        of_controller["spec"]["egress"]
            .as_array()
            .unwrap()
            .iter()
            .any(|rule| rule["to"][0]["podSelector"] == database["selector"])
    );

    let checksum = &database["template"]["metadata"]["annotations"]["checksum/history-password"];
    assert!(
        checksum.is_string()
            && *checksum == deployment["template"]["metadata"]["annotations"]["checksum/history-password"]
    );
}

#[test]
fn a_database_of_ones_own_comes_from_a_secret_and_its_certificate_is_checked() {
    let Some(helm) = Helm::new() else { return };
    let objects = helm.objects(&values(
        json!({"history": {"secretName": "db", "caSecretName": "ca"}, "prices": {"cpu": 0.04, "memory": "0.005"}}),
    ));
    let url =
        controller(&objects)["env"].as_array().unwrap().iter().find(|it| it["name"] == "STARTLINE_HISTORY").unwrap();
    assert_eq!(url["valueFrom"], json!({"secretKeyRef": {"name": "db", "key": "url"}}));
    let set = ["PGSSLMODE", "PGSSLROOTCERT", "STARTLINE_PRICES"].map(|name| settings(&objects, name).concat());
    assert_eq!(set, ["verify-full", "/etc/startline/history-ca/ca.crt", "cpu=0.04,memory=0.005"]);
    assert!(of_kind(&objects, "StatefulSet").is_empty());

    let both = values(json!({"history": {"secretName": "db", "postgresql": {"enabled": true}}}));
    assert!(helm.run(&["template", "startline"], &both).unwrap_err().contains("Keep one"));
}

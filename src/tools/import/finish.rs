//! The last steps: secrets go, the pool passes the controller's own validation, and its ledger is closed.

use std::collections::BTreeSet;

use kube::api::DynamicObject;
use serde_json::json;

use super::{
    Problem,
    draft::Draft,
    ledger::{Ledger, walk_paths},
    placeholders, pod,
    report::{
        PoolReport,
        Verdict::{Kept, Unsupported},
    },
    secrets::Secrets,
    yaml::{Node, Origin},
};
use crate::crd::{Pool, api_resource, names};

pub fn finish(draft: Draft, secrets: &Secrets) -> Result<(Node, PoolReport), Problem> {
    let Draft { mut ledger, mut spec, name, namespace, origin, .. } = draft;
    secrets.remove(&mut ledger, &mut spec, &format!("{name}-env"));
    tidy(&mut spec);
    check_mounts(&mut ledger, &spec);
    list_needs(&mut ledger, &spec);

    let resource = api_resource();
    let mut pool = Node::from(json!({ "apiVersion": resource.api_version, "kind": resource.kind }));
    let own_name = if draft.arc_name.text() == name || draft.is_legacy { draft.arc_name } else { Node::default() };
    pool.at("metadata").put("name", own_name.with(name.as_str()));
    pool.at("metadata").put("namespace", namespace.clone());
    pool.put("spec", spec);
    placeholders::check(&mut ledger, &pool)?;
    validate(&pool, &name, &origin)?;

    let labels = pool["spec"]["labels"].items().iter().map(|label| label.text().to_owned());
    let report = PoolReport {
        runs_on: [name.clone()].into_iter().chain(labels.filter(|label| *label != name)).collect(),
        name,
        namespace: Some(namespace.text().to_owned()).filter(|namespace| !namespace.is_empty()),
        source: draft.source,
        file: origin.file.as_deref().unwrap_or_default().to_owned(),
        line: origin.line,
        fields: ledger.close(&pool),
    };
    Ok((pool, report))
}

/// Drops what says nothing. An empty `command`, `securityContext` or `emptyDir` does say something.
fn tidy(node: &mut Node) {
    const MEANINGLESS: &str = "template metadata spec labels annotations containerMode containers initContainers env \
                               envFrom args volumes volumeMounts resources nodeSelector tolerations \
                               affinity imagePullSecrets";
    node.items_mut().iter_mut().for_each(tidy);
    node.fields_mut().for_each(|(_, field)| tidy(field));
    let is_void = |(key, field): &(&str, &Node)| {
        field.is_null()
            || (field.is_map() || field.is_list()) && field.is_empty() && MEANINGLESS.split(' ').any(|own| own == *key)
    };
    let void: Vec<_> = node.fields().filter(is_void).map(|(key, _)| key.to_owned()).collect();
    void.iter().for_each(|key| drop(node.take(key)));
}

/// The API server refuses such a pod, but only once a job needs one.
fn check_mounts(ledger: &mut Ledger, spec: &Node) {
    let of_mode: &[&str] = match spec["containerMode"]["type"].text() {
        "dind" => &[names::WORK.volume, names::SOCKET.volume, names::EXTERNALS.volume],
        "kubernetes" => &[names::WORK.volume],
        _ => &[],
    };
    let own = spec["template"]["spec"]["volumes"].items().iter().chain(spec["caches"].items());
    let volumes: BTreeSet<_> = own.map(|volume| volume["name"].text()).chain(of_mode.iter().copied()).collect();
    let containers = pod::containers(&spec["template"]).chain([&spec["containerMode"]]);
    for mount in containers.flat_map(|container| container["volumeMounts"].items()) {
        if !volumes.contains(mount["name"].text()) {
            ledger.note(
                mount,
                Unsupported,
                "The pod has no such volume, so Kubernetes refuses it. Add the volume, or remove this.",
            );
        }
    }
}

fn list_needs(ledger: &mut Ledger, spec: &Node) {
    let mut needs = BTreeSet::new();
    spec.walk("", &mut |key, node| {
        let (kind, name) = match key {
            "secretKeyRef" | "secretRef" | "imagePullSecrets" | "nodePublishSecretRef" => ("Secret", &node["name"]),
            "secret" => ("Secret", &node[if node.has("name") { "name" } else { "secretName" }]),
            "credentialSecretRef" => ("Secret", node),
            "configMapKeyRef" | "configMapRef" | "configMap" => {
                ("ConfigMap", if node.is_map() { &node["name"] } else { node })
            }
            "claimName" => ("PersistentVolumeClaim", node),
            "serviceAccountName" | "serviceAccount" if node.text() != "default" => ("ServiceAccount", node),
            _ => return,
        };
        needs.extend((!name.text().is_empty()).then(|| format!("{kind} {}", name.text())));
    });
    if !needs.is_empty() {
        let list = needs.into_iter().collect::<Vec<_>>().join(", ");
        ledger.remark("objects that the pod names", Kept, format!("They must be in the pool's namespace: {list}."));
    }
}

fn validate(pool: &Node, name: &str, origin: &Origin) -> Result<(), Problem> {
    let object =
        DynamicObject::new(name, &api_resource()).data(json!({ "spec": placeholders::filled_in(pool)["spec"].json() }));
    let Err(diagnostic) = Pool::read(&object) else { return Ok(()) };
    // The message starts with the path of the field at fault.
    let mut nearest = origin;
    walk_paths(pool, "", &mut |path, node| {
        if diagnostic.message.starts_with(path) && node.origin.file.is_some() {
            nearest = &node.origin;
        }
    });
    Err(Problem::new(nearest, format!("the pool {name} would be invalid: {}", diagnostic.message), diagnostic.fix))
}

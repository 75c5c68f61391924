use std::time::Duration;

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    testing::{example, object, pool},
    *,
};
use crate::model::{PoolKey, Reason};

#[track_caller]
fn assert_refused(spec: Value, expected: &str) {
    let trouble = Pool::read(&object(spec)).unwrap_err();
    assert_eq!(trouble.reason, Reason::InvalidPool);
    assert!(trouble.to_string().contains(expected), "{trouble}");
}

fn runner(mut fields: Value) -> Value {
    fields["name"] = json!("runner");
    json!({ "template": { "spec": { "containers": [fields] } } })
}

fn definition() -> Value {
    serde_saphyr::from_str(&definition_yaml()).unwrap()
}

fn schema(part: &str) -> Value {
    definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part].take()
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn a_url_alone_gets_the_documented_defaults() {
    let pool = pool(json!({}));
    assert_eq!((&pool.key, pool.uid.as_str(), pool.generation), (&PoolKey::new("ci", "linux"), "pool-uid", 3));
    assert_eq!((&*pool.github.credentials, pool.github.runner_group.as_str()), ("default", "Default"));
    assert_eq!((pool.min_runners, pool.max_runners, pool.drained), (0, 100, false));
    assert_eq!((pool.idle_timeout.as_secs(), pool.start_timeout.as_secs()), (120, 1800));
}

#[test]
fn the_definition_and_the_reader_agree_on_fields_and_defaults() {
    let defaults = |schema: &Value| -> Value {
        let fields = schema["properties"].as_object().unwrap();
        fields.iter().map(|(key, field)| (key.clone(), field["default"].clone())).collect()
    };
    let mut spec = defaults(&schema("spec"));
    spec["github"] = defaults(&schema("spec")["properties"]["github"]);
    spec["github"]["url"] = json!("https://github.com/acme");
    assert_eq!(pool(spec.clone()), pool(json!({})));
    assert_eq!((keys(&spec).len(), keys(&spec["github"]).len()), (spec::FIELDS.len(), binding::FIELDS.len()));

    assert_eq!(keys(&schema("status")["properties"]), keys(&json!(Status::default())));
    let resource = api_resource();
    assert_eq!(definition()["metadata"]["name"], format!("{}.{}", resource.plural, resource.group));
    assert!(definition_yaml().len() < 256 << 10);
}

#[test]
fn every_example_is_valid_and_has_only_known_fields() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/pools")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        assert!(!Pool::read(&example(&name)).unwrap().template.has_unknown_fields(), "{name}");
    }
    let plain = Pool::read(&example("plain")).unwrap();
    assert_eq!(plain.labels, ["self-hosted", "x64"]);
    assert_eq!((plain.min_runners, plain.max_runners, plain.idle_timeout.as_secs()), (2, 40, 90));
}

#[test]
fn a_bad_setting_is_named_with_its_fix() {
    let github = |key: &str, value: &str| json!({ "github": { "url": "https://github.com/acme", key: value } });
    for (spec, expected) in [
        (json!({ "github": {} }), "spec.github.url is missing"),
        (github("url", "github.com/acme"), "spec.github.url: \"github.com/acme\" is not a URL"),
        (github("credentials", "../other"), "spec.github.credentials"),
        (github("runnerGroup", ""), "spec.github.runnerGroup must be 1 to 255"),
        (github("runner_group", "x"), "rename it to runnerGroup"),
        (json!({ "maxRuners": 1 }), "spec.maxRuners is not a known field. Fix: rename it to maxRunners"),
        (json!({ "minRunners": 101 }), "spec.minRunners (101) exceeds spec.maxRunners (100)"),
        (json!({ "maxRunners": -1 }), "spec.maxRunners is -1"),
        (json!({ "maxRunners": "5" }), "spec.maxRunners is a string, but must be a whole number"),
        (json!({ "idleTimeout": 90 }), "spec.idleTimeout: \"90\" is not a duration"),
        (json!({ "startTimeout": "0s" }), "spec.startTimeout is under 1s"),
        (json!({ "labels": "x64" }), "spec.labels is a string, but must be a list"),
        (json!({ "labels": ["a", "self-hosted, x64"] }), "spec.labels[1] is not a label"),
        (json!({ "labels": vec!["a"; 100] }), "keep at most 99"),
    ] {
        assert_refused(spec, expected);
    }
}

#[test]
fn a_bad_template_is_named_with_its_fix() {
    let template = |template| json!({ "template": template });
    let spec = |spec: Value| template(json!({ "spec": spec }));
    let metadata = |metadata: Value| template(json!({ "metadata": metadata }));
    for (spec, expected) in [
        (template(json!({ "containers": [] })), "spec.template.containers is not a known field"),
        (template(json!({ "Spec": {} })), "rename it to spec"),
        (spec(json!({ "containers": [{ "name": "main" }] })), "no container named `runner`"),
        (spec(json!({ "containers": { "name": "runner" } })), "spec.template.spec.containers is a map"),
        (spec(json!({ "containers": [null] })), "containers[0] is empty"),
        (spec(json!({ "initContainers": [{ "name": "runner" }] })), "initContainers[0] is named `runner`"),
        (spec(json!({ "restartPolicy": "OnFailure" })), "spec.template.spec.restartPolicy would restart"),
        (spec(json!({ "nodeselector": {} })), "rename it to nodeSelector"),
        (spec(json!({ "os": { "name": "windows" } })), "does not run on Windows"),
        (runner(json!({ "resources": { "limtis": {} } })), "[0].resources.limtis is not a field of a pod. Fix: rename"),
        (runner(json!({ "env": [{ "name": "N", "value": 1 }] })), "env[0].value is a number, but must be a string"),
        (runner(json!({ "env": [{ "name": JIT_VARIABLE.to_lowercase() }] })), "env[0] sets ACTIONS_RUNNER_INPUT"),
        (runner(json!({ "restartPolicyRules": [{}] })), "containers[0].restartPolicyRules would restart"),
        (metadata(json!({ "name": "x" })), "metadata.name cannot be set"),
        (metadata(json!({ "finalizers": ["x"] })), "metadata.finalizers cannot be set"),
        (metadata(json!({ "ownerReferences": [{}] })), "metadata.ownerReferences cannot be set"),
        (metadata(json!({ "labels": { "startline.dev/busy": "true" } })), "has startline.dev/busy"),
        (metadata(json!({ "annotations": { "a": true } })), "put the value in quotes"),
    ] {
        assert_refused(spec, expected);
    }
}

#[test]
fn a_field_we_do_not_know_is_kept_and_the_servers_refusal_names_the_nearest() {
    let spec = runner(json!({ "env": [{ "name": "A", "valueOf": {} }], "hologram": { "depth": 3 } }));
    let template = pool(spec.clone()).template;
    assert_eq!(template.json(), &spec["template"]);
    assert!(template.has_unknown_fields());

    let refusal = r#"strict decoding error: unknown field "spec.containers[0].env[1].valueOf""#;
    assert_eq!(
        template.explain_refusal(refusal).unwrap().to_string(),
        "spec.template.spec.containers[0].env[0].valueOf is not a field of a pod. Fix: rename it to value, or remove it"
    );
    assert_eq!(template.explain_refusal("exceeded quota"), None);
}

#[test]
fn the_binding_of_an_invalid_pool_can_still_be_read() {
    let broken = object(json!({ "maxRunners": "many", "template": [], "typo": 1 }));
    assert!(Pool::read(&broken).is_err());
    assert_eq!(Binding::read(&broken).unwrap(), pool(json!({})).github);
    let empty: DynamicObject = serde_json::from_value(json!({ "spec": 7 })).unwrap();
    assert!(Binding::read(&empty).is_err() && Pool::read(&empty).is_err());
}

#[test]
fn only_the_template_changes_the_revision_and_no_upgrade_does() {
    let plain = pool(json!({})).revision;
    assert_eq!(&*plain, "87f0463c44");
    let resized = json!({ "maxRunners": 1, "labels": ["x"], "template": { "metadata": null } });
    assert_eq!(pool(resized).revision, plain);
    assert_ne!(pool(runner(json!({ "image": "a" }))).revision, pool(runner(json!({ "image": "b" }))).revision);
}

#[test]
fn only_the_value_true_drains() {
    for (value, drained) in [("true", true), ("false", false), ("", false)] {
        let mut object = object(json!({}));
        object.metadata.annotations = Some([(DRAIN_ANNOTATION.to_owned(), value.to_owned())].into());
        assert_eq!(Pool::read(&object).unwrap().drained, drained);
    }
}

#[test]
fn a_scale_set_is_named_after_pool_and_cluster_unless_it_has_a_name() {
    let mut github = pool(json!({})).github;
    assert_eq!(github.scale_set_name("linux", None).unwrap(), "linux");
    assert_eq!(github.scale_set_name("linux", Some("eu")).unwrap(), "linux-eu");
    assert!(github.scale_set_name(&"a".repeat(63), None).is_ok());
    assert!(github.scale_set_name(&"a".repeat(61), Some("eu")).unwrap_err().message.contains("63"));
    github.scale_set_name = Some("Ubuntu_24.04".to_owned());
    assert_eq!(github.scale_set_name("linux", Some("eu")).unwrap(), "Ubuntu_24.04");

    assert!(check_cluster_name("eu-1").is_ok());
    for name in ["", "EU", "eu-", "eu 1", &"a".repeat(62)] {
        assert!(check_cluster_name(name).is_err(), "{name}");
    }
}

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, seconds) in [("90s", 90), (" 2m\n", 120), ("1h30m", 5400), ("7d", 604_800), ("1h0m0s", 3600), ("0", 0)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
    }
    assert_eq!(parse_duration("50ms"), Ok(Duration::from_millis(50)));
    for text in ["", "90", "-1s", "m", "1mo", "1y", "366d", "99999999999999999999s"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

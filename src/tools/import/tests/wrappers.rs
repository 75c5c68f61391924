//! Values are found and merged as each deployment tool does it.

use super::*;

fn files(files: &[(&str, &str)], merge: bool) -> Result<Import, String> {
    import(&inputs(files), &Options { merge, ..Options::default() }).map_err(|error| error.to_string())
}

fn flux(spec: &str) -> String {
    format!(
        "kind: HelmRelease\nmetadata: {{name: ci}}\nspec:\n  chart: {{spec: {{chart: gha-runner-scale-set}}}}\n  {spec}\n"
    )
}

fn argo(helm: &str) -> String {
    format!(
        "kind: Application\nmetadata: {{name: ci}}\nspec: {{source: {{chart: gha-runner-scale-set, helm: {{{helm}}}}}}}\n"
    )
}

const URL: &str = "githubConfigUrl: https://github.com/acme";

#[test]
fn flux_names_the_release_after_its_target_namespace() {
    let import = imported(&flux(&format!("targetNamespace: arc\n  values: {{{URL}}}")));
    assert_eq!(import.documents()[0]["metadata"], json!({ "name": "arc-ci", "namespace": "arc" }));
}

#[test]
fn values_held_elsewhere_are_refused_until_they_are_given() {
    let release = flux("valuesFrom: [{kind: ConfigMap, name: values}]");
    let message = error_of(&release);
    assert!(message.starts_with("in.yaml:5: valuesFrom takes values from the ConfigMap values"), "{message}");

    let generator = "configMapGenerator: [{name: values, files: [values.yaml=./runners.yaml]}]";
    let generated =
        files(&[("release.yaml", &release), ("kustomization.yaml", generator), ("runners.yaml", URL)], false);
    assert_eq!(generated.unwrap().names(), ["ci"]);
    assert_eq!(files(&[("release.yaml", &release), ("any.yaml", URL)], true).unwrap().names(), ["ci"]);
}

#[test]
fn values_beside_a_release_that_does_not_name_them_are_a_pool_of_their_own() {
    let import = files(&[("release.yaml", &flux(&format!("values: {{{URL}}}"))), ("values.yaml", HEAD)], false);
    assert_eq!(import.unwrap().names(), ["ci", "linux"]);
}

#[test]
fn a_target_path_wins_over_inline_values() {
    let release = flux(&format!(
        "values: {{{URL}, maxRunners: 1}}\n  valuesFrom: [{{kind: Secret, name: s, valuesKey: max, targetPath: maxRunners}}]"
    ));
    assert_eq!(
        imported(&format!("{release}---\nkind: Secret\nmetadata: {{name: s}}\ndata: {{max: Nw==}}")).spec()["maxRunners"],
        7
    );
}

#[test]
fn argo_takes_values_object_instead_of_values_and_parameters_over_both() {
    let helm = format!(
        r"values: 'minRunners: 1', valuesObject: {{{URL}, maxRunners: 2}}, parameters: [{{name: maxRunners, value: '9'}},
  {{name: 'template.spec.nodeSelector.a\.b/c', value: d}}, {{name: scaleSetLabels, value: '{{x,z}}'}}]"
    );
    let spec = imported(&argo(&helm)).spec();
    assert_eq!(
        [&spec["minRunners"], &spec["maxRunners"], &spec["labels"]],
        [&json!(null), &json!(9), &json!(["x", "z"])]
    );
    assert_eq!(spec["template"]["spec"]["nodeSelector"], json!({ "a.b/c": "d" }));
}

#[test]
fn one_input_does_not_match_two_paths_with_the_same_file_name() {
    let both =
        [argo("valueFiles: [$v/a/values.yaml]"), argo("releaseName: b, valueFiles: [$v/b/values.yaml]")].join("---\n");
    let message = files(&[("apps.yaml", &both), ("a/values.yaml", URL)], false).err().unwrap();
    assert!(message.contains("$v/b/values.yaml"), "{message}");
    assert_eq!(
        files(&[("apps.yaml", &both), ("a/values.yaml", URL), ("b/values.yaml", URL)], false).unwrap().names(),
        ["ci", "b"]
    );
}

#[test]
fn merging_combines_maps_replaces_lists_and_removes_with_null() {
    let base = format!("{HEAD}runnerGroup: g\nscaleSetLabels: [a]\ntemplate: {{spec: {{nodeSelector: {{a: b}}}}}}");
    let over = "runnerGroup: null\nscaleSetLabels: [b]\ntemplate: {spec: {nodeSelector: {c: d}}}";
    let spec = files(&[("1.yaml", &base), ("2.yaml", over)], true).unwrap().spec();
    assert_eq!((&spec["github"]["runnerGroup"], &spec["labels"]), (&json!(null), &json!(["b"])));
    assert_eq!(spec["template"]["spec"]["nodeSelector"], json!({ "a": "b", "c": "d" }));
    assert!(files(&[("1.yaml", &base), ("2.yaml", over)], false).err().unwrap().contains("--merge"));
}

#[test]
fn a_patch_merges_into_the_release_of_the_same_name() {
    let patch = "kind: HelmRelease\nmetadata: {name: ci}\nspec: {values: {maxRunners: 4}}";
    let import = files(&[("base.yaml", &flux(&format!("values: {{{URL}}}"))), ("patch.yaml", patch)], true).unwrap();
    assert_eq!(import.spec()["maxRunners"], 4);
}

#[test]
fn values_embedded_in_other_objects_are_read() {
    for text in [
        format!(
            "kind: ConfigMap\nmetadata: {{name: v}}\ndata:\n  values.yaml: |\n    {URL}\n    runnerScaleSetName: ci"
        ),
        format!("helmCharts: [{{name: gha-runner-scale-set, releaseName: ci, valuesInline: {{{URL}}}}}]"),
        format!("kind: HelmChart\nmetadata: {{name: ci}}\nspec: {{valuesContent: '{URL}'}}"),
        format!("USER-SUPPLIED VALUES:\n{URL}\nrunnerScaleSetName: ci"),
        flux(&format!("values: {{gha-runner-scale-set: {{{URL}}}}}")),
        format!("extraObjects: [{{kind: AutoscalingRunnerSet, metadata: {{name: ci}}, spec: {{{URL}}}}}]"),
    ] {
        assert_eq!(imported(&text).names(), ["ci"], "{text}");
    }
}

#[test]
fn a_merged_file_replaces_a_missing_file_in_every_release() {
    let both =
        [argo("valueFiles: [a.yaml]"), argo("valueFiles: [a.yaml]").replace("name: ci", "name: b")].join("---\n");
    assert_eq!(files(&[("apps.yaml", &both), ("renamed.yaml", URL)], true).unwrap().names(), ["ci", "b"]);
}

#[test]
fn an_application_overrides_its_git_charts_values_even_from_another_directory() {
    let application = argo("valuesObject: {runners: {runnerScaleSetName: ci}}")
        .replace("chart: gha-runner-scale-set", "path: charts/runners");
    let defaults = format!("runners: {{{URL}, runnerScaleSetName: placeholder, maxRunners: 4}}");
    let import = files(&[("app.yaml", &application), ("copy/values.yaml", &defaults)], true).unwrap();
    assert_eq!((import.names(), &import.spec()["maxRunners"]), (vec!["ci"], &json!(4)));
}

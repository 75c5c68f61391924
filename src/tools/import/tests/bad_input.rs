use super::*;

#[test]
fn differently_formatted_files_give_the_same_pool() {
    let clean =
        format!("{HEAD}maxRunners: 5\ntemplate:\n  spec:\n    priority: 3\n    hostname: |\n      a\n      b\n");
    let json = serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(&clean).unwrap()).unwrap();
    for variant in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}---\n# nothing\n---\n{clean}...\n---\n"),
        clean.replace('5', "'5'").replace('3', "\"3\""),
        format!("{clean}    affinity: null\nproxy: ~\nminRunners:\ncontainerMode: {{type: null}}\n"),
        format!("x: &x {{maxRunners: 5, runnerScaleSetName: other}}\n<<: *x\n{}", clean.replace("maxRunners: 5\n", "")),
        json.replace("  ", "\t"),
    ] {
        assert_eq!(imported(&variant).pools, imported(&clean).pools, "{variant}");
    }
}

#[test]
fn scalars_mean_what_they_mean_to_helm() {
    let import = values(
        "template: {spec: {hostPID: on, hostIPC: N, priority: 0755, activeDeadlineSeconds: 1_000, hostname: 1.10}}",
    );
    let spec = &import.spec()["template"]["spec"];
    let read = ["hostPID", "hostIPC", "priority", "activeDeadlineSeconds", "hostname"].map(|key| spec[key].clone());
    assert_eq!(json!(read), json!([true, false, 493, 1000, "1.10"]));
}

#[test]
fn the_last_of_two_keys_wins_as_in_helm_and_the_first_is_reported() {
    for last in ["maxRunners: 2", "<<: {maxRunners: 2}"] {
        let import = values(&format!("maxRunners: 1\n{last}"));
        assert_eq!((import.spec()["maxRunners"].take(), import.outcome("maxRunners")), (json!(2), Outcome::Ignored));
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_line_and_a_fix() {
    let inner =
        "kind: HelmRelease\nmetadata: {name: a}\nspec:\n  values: |\n    githubConfigUrl: https://github.com/a\n";
    for (text, line, words) in [
        (format!("{HEAD}{{{{- if .Values.big }}}}\nmaxRunners: 3\n{{{{- end }}}}"), 3, "not been rendered"),
        (format!("{HEAD}maxRunners: {{{{ .Values.max }}}}"), 3, "not been rendered"),
        (format!("{HEAD}runnerGroup: '{{{{ group }}}}'"), 3, "not been rendered"),
        (format!("{HEAD}maxRunners: ${{MAX}}"), 3, "is a placeholder"),
        (
            format!("{HEAD}template:\n  spec:\n    tolerations:\n      key: a"),
            5,
            "template.spec.tolerations must be a list",
        ),
        (format!("{HEAD}minRunners: 3\nmaxRunners: 2"), 3, "exceeds"),
        (format!("{HEAD}template:\n  spec:\n    containers: [{{name: main}}]"), 5, "no container named `runner`"),
        (format!("{HEAD}a: b\n  c: d"), 4, "not YAML"),
        (format!("{HEAD}\u{feff}maxRunners: 3"), 3, "BOM"),
        (format!("{HEAD}---\n\u{feff}{HEAD}"), 4, "BOM"),
        (format!("{inner}    maxRunners: many\n"), 6, "maxRunners must be a whole number"),
        ("# values\ngithubConfigUrl: https://github.com/acme".into(), 2, "--name"),
        ("runnerScaleSetName: linux".into(), 1, "--url"),
        ("arc:\n  enabled: false\n  runnerScaleSetName: a".into(), 1, "switched off"),
        ("kind: Deployment\nmetadata: {name: web}".into(), 1, "none of ARC's runners"),
        (String::new(), 1, "none of ARC's runners"),
    ] {
        let message = error_of(&text);
        assert!(message.starts_with(&format!("in.yaml:{line}: ")) && message.contains(words), "{text}\n{message}");
    }
}

#[test]
fn an_unrelated_file_is_an_error_but_an_unrelated_document_is_skipped() {
    let unrelated = "kind: Deployment\nmetadata: {name: web}";
    let error = import(&inputs(&[("good", HEAD), ("web", unrelated)]), &Options::default()).err().unwrap();
    assert_eq!(error.location, "web:1");
    assert_eq!(imported(&format!("{HEAD}---\n{unrelated}")).report.skipped[0].field, "Deployment web");
}

#[test]
fn a_placeholder_in_a_string_is_kept_and_reported() {
    let import = imported(
        "githubConfigUrl: https://github.com/${ORG}\nrunnerScaleSetName: ${SITE}-ci\ngithubConfigSecret: {{ x }}",
    );
    assert_eq!(import.spec()["github"], json!({ "url": "https://github.com/${ORG}", "scaleSetName": "${SITE}-ci" }));
    assert_eq!(import.report.to_string().matches("holds a placeholder").count(), 2);
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let level = |level: usize| format!("a{}: &a{0} [{}]\n", level + 1, format!("*a{level}, ").repeat(9));
    assert!(error_of(&format!("a0: &a0 x\n{}", (0..20).map(level).collect::<String>())).contains("aliases expanded"));
    let chain = |level: usize| format!("a{}: &a{0} [*a{level}]\n", level + 1);
    for deep in
        [format!("a0: &a0 x\n{}", (0..200).map(chain).collect::<String>()), "[".repeat(100_000), "- ".repeat(100_000)]
    {
        assert!(error_of(&deep).contains("levels deep"), "{}", error_of(&deep));
    }
}

#[test]
fn a_templated_credential_is_accepted() {
    for credential in [
        "\n  github_app_private_key: |\n{{ readFile \"key.pem\" | indent 4 }}",
        "\n  github_token: {{ .Values.token }}{{ .Values.rest }}",
        " {github_token: ${TOKEN}}",
    ] {
        assert_eq!(values(&format!("githubConfigSecret:{credential}\nmaxRunners: 2")).spec()["maxRunners"], 2);
    }
}

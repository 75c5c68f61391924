//! Enforces which module may import which, and that `model` and `scaling` stay free of I/O.

use std::path::{Path, PathBuf};

use regex::Regex;

/// Each of these may import only the ones before it.
const LAYERS: &[&str] = &[
    "model",
    "scaling",
    "clock",
    "crd",
    "risks",
    "github",
    "cluster",
    "webhook",
    "poller",
    "history",
    "doctor",
    "console",
    "controller",
    "tools",
    "cli",
];

/// The source files of a module without its tests, each with its code but not its comments.
fn product_code(module: &str) -> Vec<(PathBuf, String)> {
    let (mut dirs, mut files) = (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)], Vec::new());
    let comment_or_tests = Regex::new(r"(?m)^\s*//.*$|(?s:^#\[cfg\(test\)\]\n(#.*?\n)?mod tests \{.*)").unwrap();
    while let Some(dir) = dirs.pop() {
        for path in std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            if path.file_stem().unwrap().to_string_lossy().ends_with("tests") {
                continue;
            } else if path.is_dir() {
                dirs.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let code = comment_or_tests.replace_all(&std::fs::read_to_string(&path).unwrap(), "").into_owned();
                files.push((path, code));
            }
        }
    }
    files
}

/// The top-level modules that the code names after `crate::`, alone or in braces.
fn imported_modules(code: &str) -> Vec<&str> {
    let (token, mut modules) = (Regex::new(r"\w+|[{},]").unwrap(), Vec::new());
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts_a_path) = (0, true);
        for token in token.find_iter(path).map(|token| token.as_str()) {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => starts_a_path = depth == 1,
                name if std::mem::take(&mut starts_a_path) => modules.push(name),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    modules
}

#[test]
fn imports_are_found_in_every_form() {
    let code = "use crate::{a::{x, y}, b, c::z}; let _ = crate::d::call(e, f); use crate::g::{h, i};";
    assert_eq!(imported_modules(code), ["a", "b", "c", "d", "g"]);
}

#[test]
fn each_module_imports_only_those_listed_before_it() {
    let layers = LAYERS.iter().enumerate().map(|(index, module)| (*module, &LAYERS[..index]));
    // The fakes share no code with our clients, so that a mistake in a client cannot be repeated in its fake.
    for (module, allowed) in layers.chain([("fakes", &["model", "clock"][..])]) {
        for (path, code) in product_code(module) {
            let is_demo = path.iter().any(|part| part == "demo" || part == "demo.rs");
            for imported in imported_modules(&code) {
                let is_allowed = imported == module || allowed.contains(&imported) || (is_demo && imported == "fakes");
                assert!(is_allowed, "{} must not import `{imported}`", path.display());
            }
        }
    }
}

#[test]
fn every_module_has_a_layer() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        assert!(
            LAYERS.contains(&&*name) || ["fakes", "verification", "fuzz.rs", "lib.rs", "main.rs"].contains(&&*name),
            "{name}"
        );
    }
}

#[test]
fn model_and_scaling_do_no_io_and_read_no_clock() {
    let crates = "kube|k8s_openapi|tokio|tokio_util|futures|reqwest|axum|hyper|tracing";
    let impure = Regex::new(&format!(
        r"\b({crates})::|\b(async|Instant|SystemTime|HashMap|HashSet)\b|\b(fs|io|net|env|thread|process)::|::now\b|fastrand::[a-z]|Rng::new"
    ))
    .unwrap();
    for (path, code) in ["model", "scaling"].into_iter().flat_map(product_code) {
        assert_eq!(impure.find(&code).map(|found| found.as_str()), None, "in {}", path.display());
    }
}

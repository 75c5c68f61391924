//! What a tool fills in later. `${VAR}` is kept, and `{{ … }}` means that the file has not been rendered.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Problem,
    ledger::Ledger,
    report::Verdict::Kept,
    secrets::pattern,
    yaml::{Node, TEMPLATE},
};

/// As envsubst, Flux and Terraform write them, Argo CD's vault plugin, and scripts that use `sed`.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\$\{[^{}]+\}|^\$[A-Za-z_]\w*$|/\$[A-Z_]+\b|<path:[^<>]+>|\b__[A-Z][A-Z0-9_]*__\b"));
static HELM: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\{\{[^}]*(\.Values|\.Release|\.Chart|\b(include|requiredEnv) )"));

pub fn has_one(text: &str) -> bool {
    PLACEHOLDER.is_match(text)
}

/// Whether the text has a placeholder or an unrendered template.
pub fn is_unresolved(text: &str) -> bool {
    has_one(text) || text.contains("{{")
}

pub fn check(ledger: &mut Ledger, pool: &Node) -> Result<(), Problem> {
    check_within(ledger, pool, false)
}

/// Scripts, variables and annotations have templates of their own, such as `docker ps --format '{{.ID}}'`.
fn check_within(ledger: &mut Ledger, node: &Node, is_free_text: bool) -> Result<(), Problem> {
    let text = node.text();
    if text.contains("{{") {
        if !is_free_text || text == TEMPLATE || HELM.is_match(text) {
            return Err(Problem::template(&node.origin, &ledger.field(node)));
        }
        ledger.note(node, Kept, "It holds {{ … }}. If a tool was to fill that in, do so before you apply the pool.");
    } else if has_one(text) {
        ledger.note(
            node,
            Kept,
            "It holds a placeholder. Unless a shell in the pod expands it, fill it in before you apply the pool.",
        );
    }
    node.items().iter().try_for_each(|item| check_within(ledger, item, is_free_text))?;
    node.fields().try_for_each(|(key, field)| {
        check_within(ledger, field, is_free_text || matches!(key, "command" | "args" | "env" | "annotations"))
    })
}

/// The pool with something valid in the place of each placeholder, so that the rest can be checked.
pub fn filled_in(pool: &Node) -> Node {
    let mut pool = pool.clone();
    pool.walk_mut("", &mut |key, node| match key {
        _ if !has_one(node.text()) => {}
        "url" | "registryMirror" => node.rewrite("https://example.com/x"),
        "directory" => node.rewrite("/x"),
        "mountPath" | "name" => {}
        _ => node.rewrite("x"),
    });
    pool
}

//! A pool's `spec.allow`: the jobs that the job guard lets run. `cluster/pod/guard/judge.cjs` matches the patterns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::problems::Problems;
use crate::model::text::plain;

/// Every runner's pod carries the patterns in an annotation.
pub(super) const MAX_PATTERNS: usize = 100;
pub(super) const MAX_PATTERN_LEN: usize = 255;

/// A job must match one pattern in each list that is set. In a pattern, `*` matches any text without a slash, and `**`
/// matches any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allow {
    /// Patterns for `OWNER/REPO`, such as `acme/shop` or `acme/*`. `*` matches any text without a slash. Letter case is
    /// ignored.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LEN)))]
    pub repositories: Option<Vec<String>>,
    /// Patterns for the full Git ref, such as `refs/heads/main` or `refs/tags/v*`. `*` matches any text without a slash,
    /// and `**` any text. Letter case counts. With this set, an event that always runs on the default branch, such as
    /// `pull_request_target`, `issue_comment` or `workflow_run`, passes only if `events` has its full name.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LEN)))]
    pub refs: Option<Vec<String>>,
    /// Patterns for the event that started the run, such as `push` or `workflow_dispatch`. `*` matches any text.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LEN)))]
    pub events: Option<Vec<String>>,
    /// Patterns for `OWNER/REPO/FILE`, such as `acme/shop/deploy.yml`, where FILE is in `.github/workflows`. `*` matches
    /// any text without a slash. Letter case counts only in FILE. A job of a reusable workflow counts as its caller's.
    /// Any branch can have a file of that name, so set `refs` too.
    #[schemars(length(min = 1, max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LEN)))]
    pub workflows: Option<Vec<String>>,
}

/// Returns the fix for a pattern that no job could match.
type Rule = fn(&str) -> Result<(), String>;

impl Allow {
    /// The only repository whose jobs can pass, in lower case, if there is just one.
    pub fn only_repository(&self) -> Option<String> {
        [&self.repositories, &self.workflows].into_iter().flatten().find_map(|patterns| {
            let repository = |pattern: &String| pattern.split('/').take(2).collect::<Vec<_>>().join("/").to_lowercase();
            let first = repository(patterns.first()?);
            (!first.contains('*') && patterns.iter().all(|pattern| repository(pattern) == first)).then_some(first)
        })
    }

    pub(super) fn check(&self, problems: &mut Problems) {
        if *self == Self::default() && problems.is_whole("spec.allow") {
            problems.add(
                "spec.allow has no list, so it would limit nothing",
                "set repositories, refs, events or workflows, or remove it",
            );
        }
        check_list("repositories", self.repositories.as_deref(), repository_rule, problems);
        check_list("refs", self.refs.as_deref(), ref_rule, problems);
        check_list("events", self.events.as_deref(), event_rule, problems);
        check_list("workflows", self.workflows.as_deref(), workflow_rule, problems);
    }
}

fn check_list(field: &str, patterns: Option<&[String]>, rule: Rule, problems: &mut Problems) {
    if patterns.is_some_and(<[String]>::is_empty) {
        problems.add(
            format!("spec.allow.{field} is empty, so every job would be refused"),
            format!("add a pattern, or remove the list to allow all {field}"),
        );
    }
    check_patterns(&format!("spec.allow.{field}"), patterns.unwrap_or_default(), rule, problems);
}

pub(super) fn check_patterns(path: &str, patterns: &[String], rule: Rule, problems: &mut Problems) {
    for (index, pattern) in patterns.iter().enumerate() {
        if let Err(fix) = syntax_rule(pattern).and_then(|()| rule(pattern)) {
            problems.add(format!("{path}[{index}] is {:?}", plain(pattern, 80)), fix);
        }
    }
}

fn require(holds: bool, fix: impl Into<String>) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fix.into()) }
}

/// Other kinds of glob are refused, as they would otherwise be taken literally and match nothing.
fn syntax_rule(pattern: &str) -> Result<(), String> {
    let has_length = (1..=MAX_PATTERN_LEN).contains(&pattern.chars().take(MAX_PATTERN_LEN + 1).count());
    require(has_length, format!("write 1 to {MAX_PATTERN_LEN} characters"))?;
    require(!pattern.starts_with('!'), "list what is allowed; a pattern cannot exclude")?;
    require(
        !pattern.contains(|letter: char| letter.is_control() || "?[]{}\\^".contains(letter)),
        "write one pattern per item, with no wildcard but * and **",
    )
}

fn is_name(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.*".contains(&byte))
}

fn repository_rule(pattern: &str) -> Result<(), String> {
    let is_repository = pattern.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name));
    require(is_repository, "write OWNER/REPO, such as acme/shop or acme/*")
}

fn ref_rule(pattern: &str) -> Result<(), String> {
    require(!pattern.contains([' ', ':', '~']), "write one ref per item; a ref has no space, colon or tilde")?;
    let Some(rest) = pattern.strip_prefix("refs/") else {
        let name = plain(pattern, 80);
        return Err(format!("write the full ref: refs/heads/{name} for a branch, or refs/tags/{name} for a tag"));
    };
    require(
        (rest.contains('/') || rest.contains("**")) && !rest.split('/').any(str::is_empty),
        "write the full ref, such as refs/heads/main, or refs/heads/** for every branch",
    )
}

fn event_rule(pattern: &str) -> Result<(), String> {
    let is_event = pattern.bytes().all(|byte| byte.is_ascii_lowercase() || b"_*".contains(&byte));
    require(is_event, "write one event per item, in lower case as in a workflow's `on`, such as workflow_dispatch")?;
    require(
        pattern != "workflow_call",
        "list the event that starts the calling workflow, which is the one that a job has",
    )
}

pub(super) fn workflow_rule(pattern: &str) -> Result<(), String> {
    let is_file = |file: &str| [".yml", ".yaml", "*"].iter().any(|end| file.ends_with(end));
    require(
        pattern.rsplit_once('/').is_some_and(|(repository, file)| repository_rule(repository).is_ok() && is_file(file)),
        "write OWNER/REPO/FILE, such as acme/shop/deploy.yml, with no .github/workflows and no @ref",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::crd::{
        Pool,
        testing::{object, pool},
    };

    #[test]
    fn a_pattern_that_no_job_could_match_is_refused_with_its_fix() {
        for (allow, message, fix) in [
            (json!({}), "spec.allow has no list", "or remove it"),
            (json!({ "refs": null }), "spec.allow has no list", "or remove it"),
            (json!({ "ref": ["refs/heads/main"] }), "spec.allow.ref is not", "rename it to refs"),
            (json!({ "events": [] }), "spec.allow.events is empty", "allow all events"),
            (json!({ "events": vec!["push"; 101] }), "has 101 items", "at most 100"),
            (json!({ "events": ["a".repeat(256)] }), "events[0]", "1 to 255"),
            (json!({ "events": ["push", ""] }), "events[1]", "1 to 255"),
            (json!({ "events": ["Push"] }), "events[0]", "lower case"),
            (json!({ "events": ["workflow_call"] }), "events[0]", "calling workflow"),
            (json!({ "refs": ["main"] }), r#"spec.allow.refs[0] is "main""#, "refs/heads/main for a branch"),
            (json!({ "refs": ["refs/*"] }), "refs[0]", "refs/heads/**"),
            (json!({ "refs": ["refs/heads/"] }), "refs[0]", "refs/heads/**"),
            (json!({ "refs": ["refs/heads/a, refs/heads/b"] }), "refs[0]", "one ref per item"),
            (json!({ "refs": ["refs/tags/v[0-9]*"] }), "refs[0]", "no wildcard but"),
            (json!({ "refs": ["refs/heads/main\n"] }), "refs[0]", "one pattern per item"),
            (json!({ "repositories": ["!acme/shop"] }), "repositories[0]", "cannot exclude"),
            (json!({ "repositories": ["shop"] }), "repositories[0]", "OWNER/REPO"),
            (json!({ "repositories": ["https://github.com/acme/shop"] }), "repositories[0]", "OWNER/REPO"),
            (json!({ "workflows": ["deploy.yml"] }), "workflows[0]", "OWNER/REPO/FILE"),
            (json!({ "workflows": ["acme/*"] }), "workflows[0]", "OWNER/REPO/FILE"),
            (json!({ "workflows": ["acme/shop/Deploy"] }), "workflows[0]", "OWNER/REPO/FILE"),
            (json!({ "workflows": ["acme/shop/deploy.yml@main"] }), "workflows[0]", "no @ref"),
            (json!({ "workflows": ["acme/shop/.github/workflows/a.yml"] }), "workflows[0]", "no .github/workflows"),
        ] {
            let error = Pool::read(&object(json!({ "allow": allow }))).unwrap_err();
            assert!(error.message.contains(message) && error.fix.contains(fix), "{allow}: {error:?}");
        }
    }

    #[test]
    fn only_literal_names_of_one_repository_make_it_the_only_one() {
        let only = |allow: Value| pool(json!({ "allow": allow })).spec.allow.as_ref().unwrap().only_repository();
        for allow in [
            json!({ "repositories": ["Acme/Shop", "acme/shop"] }),
            json!({ "workflows": ["acme/shop/*", "ACME/shop/deploy.yml"] }),
            json!({ "repositories": ["acme/*"], "workflows": ["acme/shop/ci.yaml"] }),
        ] {
            assert_eq!(only(allow).as_deref(), Some("acme/shop"));
        }
        for allow in [
            json!({ "repositories": ["acme/shop*"] }),
            json!({ "repositories": ["acme/shop", "acme/blog"] }),
            json!({ "workflows": ["acme/shop/ci.yml", "*/shop/ci.yml"] }),
            json!({ "refs": ["refs/**", "refs/tags/v1.*+build", "refs/pull/*/merge"], "events": ["pull_request*"] }),
        ] {
            assert_eq!(only(allow), None);
        }
    }
}

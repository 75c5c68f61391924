//! Every way in which our requests may differ from those of GitHub's client, and why.

use std::collections::BTreeSet;

use super::compare::Difference;
use crate::fakes::github::Operation::{self, *};

struct Explanation {
    operations: &'static [Operation],
    aspect: &'static str,
    theirs: &'static str,
    ours: &'static str,
    why: &'static str,
}

const REST: &[Operation] = &[InstallationToken, RegistrationToken, RunnerRegistration];
const NO_TIME: &str = r#""0001-01-01T00:00:00Z""#;

const EXPLAINED: &[Explanation] = &[
    Explanation {
        operations: REST,
        aspect: "header accept",
        theirs: "none",
        ours: "application/vnd.github+json",
        why: "GitHub's REST documentation recommends it",
    },
    Explanation {
        operations: REST,
        aspect: "header x-github-api-version",
        theirs: "none",
        ours: "2022-11-28",
        why: "it names the version that GitHub otherwise assumes",
    },
    Explanation {
        operations: &[InstallationToken],
        aspect: "header content-type",
        theirs: "application/vnd.github+json",
        ours: "none",
        why: "the request has no body",
    },
    Explanation {
        operations: &[RegistrationToken],
        aspect: "header content-type",
        theirs: "application/vnd.github.v3+json",
        ours: "none",
        why: "the request has no body",
    },
    Explanation {
        operations: &[FindRunnerGroup],
        aspect: "calls",
        theirs: "1",
        ours: "0",
        why: "the default group's id is always 1, so we ask only about other groups",
    },
    Explanation {
        operations: &[CreateScaleSet, UpdateScaleSet],
        aspect: "field createdOn",
        theirs: NO_TIME,
        ours: "none",
        why: "Go writes an unset time; the server sets this field",
    },
    Explanation {
        operations: &[CreateSession],
        aspect: "field sessionId",
        theirs: r#""00000000-0000-0000-0000-000000000000""#,
        ours: "none",
        why: "Go writes an unset UUID; the server sets this field",
    },
    Explanation {
        operations: &[FindAgents],
        aspect: "calls",
        theirs: "3",
        ours: "4",
        why: "we look a runner up before each attempt to remove it",
    },
    Explanation {
        operations: &[GetAgent],
        aspect: "calls",
        theirs: "1",
        ours: "0",
        why: "we look runners up by name, never by id",
    },
];

impl Explanation {
    fn covers(&self, difference: &Difference) -> bool {
        self.operations.contains(&difference.operation)
            && [self.aspect, self.theirs, self.ours] == [&difference.aspect, &difference.theirs, &difference.ours]
    }
}

/// Differences that nothing explains, and explanations that no difference needs.
pub fn problems(differences: &[Difference]) -> BTreeSet<String> {
    let mut problems = BTreeSet::new();
    for difference @ Difference { operation, aspect, theirs, ours } in differences {
        if !EXPLAINED.iter().any(|explanation| explanation.covers(difference)) {
            problems.insert(format!("unexplained: {operation:?}, {aspect}: theirs {theirs}; ours {ours}"));
        }
    }
    for explanation @ Explanation { operations, aspect, why, .. } in EXPLAINED {
        for operation in *operations {
            if !differences.iter().any(|found| found.operation == *operation && explanation.covers(found)) {
                problems.insert(format!("no longer needed: {operation:?}, {aspect} ({why})"));
            }
        }
    }
    problems
}

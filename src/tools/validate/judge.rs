//! Judges each file's pools one by one, within the limits of the whole run.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use super::{
    Options, Problem, Report,
    Severity::{Error, Warning},
    between::Between,
    documents::{self, line_of},
    files::{File, SPLIT_FIX},
};
use crate::{
    crd::{self, Pool},
    model::{Diagnostic, PoolKey, Reason},
    risks::{CacheUse, safeguard},
    tools::{
        diagnostic,
        yaml::{self, Fix, Node, Origin, Reader, Size, TEMPLATE},
    },
};

/// Comparing pools with each other takes quadratic time.
const MAX_POOLS: usize = 5_000;
const MAX_PROBLEMS: usize = 10_000;
/// Judging a pool copies it several times. Kubernetes stores no object over 1.5 MiB anyway.
const MAX_POOL_BYTES: usize = 8 << 20;
/// All text, and all trees that are built from it. This bounds the time, as only one document is held at once.
const MAX_WORK_BYTES: usize = 1 << 30;
/// What starting the parser counts as, so that millions of empty documents reach that limit too.
const DOCUMENT_BYTES: usize = 8 << 10;
/// Judging a pool takes about this many times as long as parsing it.
const JUDGING_COST: usize = 4;
const RENDER_FIX: &str = "render it first, as in `helm template RELEASE CHART -f VALUES | startline validate -`";

pub struct Judge<'a> {
    options: &'a Options,
    report: Report,
    between: Between<'a>,
    /// The position of each file in the input.
    files: BTreeMap<Arc<str>, usize>,
    /// Whether any document has a `kind`. If none has, the input is not what it was meant to be.
    has_objects: bool,
    work: usize,
    /// `None` unless the pools themselves are wanted.
    pub kept: Option<Vec<Pool>>,
}

impl<'a> Judge<'a> {
    pub fn new(options: &'a Options) -> Self {
        let between = Between::new(options);
        Self {
            options,
            report: Report::default(),
            between,
            files: BTreeMap::new(),
            has_objects: false,
            work: 0,
            kept: None,
        }
    }

    pub fn keeping_pools(self) -> Self {
        Self { kept: Some(Vec::new()), ..self }
    }

    /// Breaks once the run has reached a limit.
    pub fn file(&mut self, File { name, is_from_folder, text }: File) -> ControlFlow<()> {
        self.files.insert(name.clone(), self.files.len());
        let text = match text {
            Ok(text) => text,
            Err(problem) => {
                self.report.problems.push(Problem::of_input(Some(&name), None, problem));
                return self.check_limits(&name);
            }
        };
        self.report.files += 1;
        // A folder may hold other programs' templates and settings, which need not be YAML.
        let must_parse = !is_from_folder || text.contains("RunnerPool") || text.contains("startline.dev/v");
        for (line, part) in documents::split(&text) {
            let mut reader = Reader::default();
            match reader.read(part, &Origin { line, ..Origin::default() }) {
                Ok(documents) => {
                    self.has_objects |= documents.iter().any(|document| document.has("kind"));
                    for object in documents.iter().flat_map(documents::objects) {
                        self.object(object, &name);
                        self.check_limits(&name)?;
                    }
                }
                Err(error) if must_parse => {
                    self.report.problems.push(Problem::of_input(Some(&name), Some(error.origin.line), explain(error)));
                }
                Err(_) => self.report.other_documents += 1,
            }
            self.work += DOCUMENT_BYTES + part.len() + reader.bytes();
            self.check_limits(&name)?;
        }
        ControlFlow::Continue(())
    }

    pub fn finish(self) -> Report {
        let Self { options, mut report, between, files, has_objects, .. } = self;
        between.judge(&mut report);
        report.problems.sort_by_key(|problem| {
            (problem.file.as_ref().and_then(|file| files.get(file)).copied(), problem.line.unwrap_or(usize::MAX))
        });
        if report.pools.is_empty() && report.count(Error) == 0 {
            let fix = "give files or folders that hold pools; for a chart's values, pipe `helm template` into \
                       `startline validate -`";
            let problem = Problem::of_input(None, None, diagnostic("the input has no RunnerPool", fix));
            report.problems.push(Problem { severity: if has_objects { Warning } else { Error }, ..problem });
        }
        report.passed = report.count(Error) == 0 && !(options.is_strict && report.count(Warning) > 0);
        report
    }

    fn check_limits(&mut self, file: &Arc<str>) -> ControlFlow<()> {
        let (excess, fix) = if self.report.pools.len() > MAX_POOLS {
            (format!("more than {MAX_POOLS} pools"), "validate one cluster's pools at a time")
        } else if self.report.problems.len() >= MAX_PROBLEMS {
            (format!("{MAX_PROBLEMS} problems or more"), "fix these, and try again")
        } else if self.work > MAX_WORK_BYTES {
            (format!("too many values (the limit is {} GiB, with aliases expanded)", MAX_WORK_BYTES >> 30), SPLIT_FIX)
        } else {
            return ControlFlow::Continue(());
        };
        let message = format!("the input has {excess}, so the rest was not read");
        self.report.problems.push(Problem::of_input(Some(file), None, diagnostic(message, fix)));
        ControlFlow::Break(())
    }

    fn object(&mut self, object: &Node, file: &Arc<str>) {
        let kind = &object["kind"];
        if crd::is_meant_as_pool(object["apiVersion"].text(), kind.text()) {
            return self.pool(object, file);
        }
        self.report.other_documents += 1;
        // With no `---` between them, this object has replaced the one before it, which may have been a pool.
        if let Some(problem) = repeated_key("kind", kind) {
            self.report.problems.push(Problem::of_input(Some(file), Some(kind.origin.line), problem));
        }
        let pools = &object["pools"];
        let is_pool = |(_, pool): (&str, &Node)| pool.has("spec") || pool.has("extends") || object.has("poolDefaults");
        if kind.is_null() && pools.fields().any(is_pool) {
            let skipped = diagnostic("these are a chart's values, so their pools were not judged", RENDER_FIX);
            let problem = Problem::of_input(Some(file), Some(pools.origin.line), skipped);
            self.report.problems.push(Problem { severity: Warning, ..problem });
        }
        if kind.text() == "Namespace" && object["apiVersion"].text() == "v1" {
            self.between.add_namespace(object);
        }
    }

    fn pool(&mut self, object: &Node, file: &Arc<str>) {
        let default_namespace = self.options.namespace.as_deref().unwrap_or("default");
        let size = Size::of(object);
        self.work += JUDGING_COST * size.bytes;
        let (found, is_readable) = check_yaml(object, size);
        let inspection = is_readable.then(|| crd::inspect(object.json(), default_namespace));
        let key = inspection.as_ref().map(|inspection| inspection.key.clone()).unwrap_or_else(|| {
            let (name, namespace) = (object["metadata"]["name"].text(), object["metadata"]["namespace"].text());
            PoolKey::new(if namespace.is_empty() { default_namespace } else { namespace }, name)
        });
        let index = self.report.add_pool(&key, file, object.origin.line);
        found.into_iter().for_each(|(line, problem)| self.report.add(Error, index, line, problem));
        let Some(mut inspection) = inspection else { return };

        let mut add = |severity, problem: Diagnostic| {
            self.report.add(severity, index, line_of(object, &problem.message), problem);
        };
        inspection.problems.drain(..).for_each(|problem| add(Error, problem));
        for mut field in inspection.unknown_fields.drain(..) {
            if self.options.allows_unknown_fields {
                add(Warning, field);
            } else {
                field.fix += "; if a new version of Kubernetes has it, pass --allow-unknown-fields";
                add(Error, field);
            }
        }
        if let Some(pool) = inspection.pool.as_ref().filter(|_| inspection.shows_risks) {
            self.check_surroundings(pool, object, index);
        }
        self.between.add_pool(index, object, &inspection, &mut self.report);
        if let Some(kept) = &mut self.kept {
            kept.extend(inspection.pool);
        }
    }

    fn check_surroundings(&mut self, pool: &Pool, object: &Node, index: usize) {
        let own_namespace = self.options.controller_namespace.as_deref();
        if let Some(Err(problem)) = own_namespace.map(|namespace| pool.check_outside_namespace(namespace)) {
            self.report.add(Error, index, line_of(object, &problem.message), problem);
        }
        let audience = Err("only GitHub knows its runner group");
        for warning in safeguard(pool, audience, &CacheUse::default()).verdict.warnings {
            self.report.add(Warning, index, line_of(object, "spec.caches"), warning);
        }
    }
}

/// The problems that a pool's JSON would not show, each with its line, and whether the pool can be judged further.
fn check_yaml(object: &Node, size: Size) -> (Vec<(usize, Diagnostic)>, bool) {
    if size.bytes > MAX_POOL_BYTES {
        let message =
            format!("the pool takes more than {} MiB of memory, or about 20,000 values", MAX_POOL_BYTES >> 20);
        let problem = Diagnostic::new(Reason::InvalidPool, message, "move scripts and files into a ConfigMap");
        return (vec![(object.origin.line, problem)], false);
    }
    let (mut found, mut is_rendered) = (Vec::new(), true);
    object.walk("", &mut |key, node| {
        let unrendered = (node.text() == TEMPLATE).then(|| explain(yaml::Error::unrendered(&node.origin, key)));
        is_rendered &= unrendered.is_none();
        let problems = unrendered.into_iter().chain(repeated_key(key, node));
        found.extend(problems.map(|problem| (node.origin.line, Diagnostic { reason: Reason::InvalidPool, ..problem })));
    });
    (found, is_rendered)
}

fn repeated_key(key: &str, value: &Node) -> Option<Diagnostic> {
    Some(diagnostic(
        format!("`{key}` is set twice, and the one on line {} is lost", value.origin.replaces?),
        match key {
            "apiVersion" | "kind" => "put a `---` line between two objects",
            _ => "keep one of the two; to override what `<<` merges, write the key below it",
        },
    ))
}

fn explain(error: yaml::Error) -> Diagnostic {
    let fix = match error.fix {
        Fix::Render => RENDER_FIX,
        Fix::Split => SPLIT_FIX,
        Fix::Edit(fix) => fix,
    };
    diagnostic(error.message, fix)
}

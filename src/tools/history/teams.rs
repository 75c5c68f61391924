//! The file that says which team each repository belongs to.

use std::{collections::BTreeMap, path::Path};

use regex::{RegexSet, RegexSetBuilder};

use crate::{
    history::cost::{Group, OTHERS, Report},
    model::Diagnostic,
    tools::{csv_file::CsvFile, diagnostic},
};

const COLUMNS: [&str; 2] = ["repository", "team"];
const MAX_ROWS: usize = 20_000;
const NO_TEAM: &str = "(no team)";

pub struct Teams {
    by_name: BTreeMap<String, String>,
    patterns: RegexSet,
    /// One for each pattern.
    of_patterns: Vec<String>,
}

impl Teams {
    /// A row that names a repository comes before the patterns, and of those the first that matches counts.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let mut file = CsvFile::open(path, &COLUMNS)?;
        let (columns, mut by_name, mut patterns) = (COLUMNS.map(|name| file.column(name)), BTreeMap::new(), Vec::new());
        while file.next_row()? {
            let [Some(repository), Some(team)] = columns.map(|column| file.text(column)) else {
                return Err(file.problem("the repository or the team is empty", "fill in both, or remove the row"));
            };
            let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./*".contains(&byte);
            if !repository.bytes().all(is_valid) || (repository != "*" && repository.matches('/').count() != 1) {
                return Err(file.field_problem(
                    columns[0],
                    "is not a repository",
                    "write it like acme/shop or acme/web-*",
                ));
            }
            if by_name.len() + patterns.len() >= MAX_ROWS {
                return Err(file.problem(&format!("there are over {MAX_ROWS} rows"), "use patterns such as acme/web-*"));
            }
            if repository.contains('*') {
                patterns.push((format!("^{}$", regex::escape(&repository.to_lowercase()).replace(r"\*", ".*")), team));
            } else if by_name.insert(repository.to_lowercase(), team.clone()).is_some_and(|earlier| earlier != team) {
                return Err(file.field_problem(columns[0], "is already in another team", "keep one of its rows"));
            }
        }
        let (patterns, of_patterns): (Vec<_>, _) = patterns.into_iter().unzip();
        let patterns = RegexSetBuilder::new(patterns).build();
        let patterns = patterns
            .map_err(|_| diagnostic("the teams file has too many patterns", "use fewer, or name repositories"))?;
        Ok(Self { by_name, patterns, of_patterns })
    }

    /// Turns a report by repository into one by team.
    pub fn regroup(&self, mut report: Report) -> Report {
        let mut teams = BTreeMap::<&str, Group>::new();
        for row in &report.rows {
            let team =
                if row.key == OTHERS { OTHERS } else { self.team_of(&row.key.to_lowercase()).unwrap_or(NO_TEAM) };
            teams.entry(team).or_insert_with(|| Group { key: team.into(), ..Group::default() }).add(row);
        }
        report.rows = teams.into_values().collect();
        report.rows.sort_by(|one, other| other.amount.size().total_cmp(&one.amount.size()));
        Report { by: "team".into(), ..report }
    }

    fn team_of(&self, repository: &str) -> Option<&str> {
        let by_pattern = || self.of_patterns.get(self.patterns.matches(repository).iter().next()?);
        self.by_name.get(repository).or_else(by_pattern).map(String::as_str)
    }
}

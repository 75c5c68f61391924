//! The files that are generated from others. Each test fails while its file is stale; `scripts/generate` rewrites them.

mod chart;
mod commands;

use std::{fs, path::PathBuf};

fn path(file: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(file)
}

pub fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

#[track_caller]
pub fn assert_current(file: &str, wanted: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path(file), wanted).unwrap();
    }
    assert!(fs::read_to_string(path(file)).is_ok_and(|text| text == wanted), "{file} is stale; run scripts/generate");
}

/// A row of a Markdown table.
fn row(cells: &[&str]) -> String {
    let cells: String =
        cells.iter().map(|cell| format!(" {} |", cell.replace('|', "\\|").replace('\n', " "))).collect();
    format!("|{cells}\n")
}

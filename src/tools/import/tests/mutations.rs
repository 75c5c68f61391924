//! Seeded properties: whatever is done to the fixtures, nothing panics and no secret gets out.

use fastrand::Rng;

use super::*;
use crate::tools::import::yaml::{Node, Origin, Reader, write};

/// Part of each fixture token that is detected by its format, and so wherever a mutation moves it.
const TOKEN: &str = "thisIsNoRealToken";
const PIECES: &[&str] = &[
    "null",
    "[]",
    "{}",
    "''",
    "-1",
    "1e99",
    "yes",
    "[[a]]",
    "{a: {b: c}}",
    "{{ x }}",
    "${X}",
    "é\u{1b}[2J",
    "runner",
    "dind",
    "kubernetes",
    "work",
    "9999-12-30T00:00:00Z",
    "ghp_thisIsNoRealTokenAtAll",
    "[ghp_thisIsNoRealTokenAtAll]",
    "{ghp_thisIsNoRealTokenAtAll: a}",
];

fn mutate(text: &str, rng: &mut Rng) -> String {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let (line, piece) = (lines[at].clone(), PIECES[rng.usize(..PIECES.len())]);
    let indent = |line: &str| line.len() - line.trim_start().len();
    match rng.u8(..8) {
        0 => lines[at].clear(),
        1 => lines[at] = format!("{}{}", &line[..indent(&line)], lines[other].trim_start()),
        2 => lines[at] = line.chars().take(rng.usize(..=line.len())).collect(),
        3 => lines[at] = line.strip_prefix("  ").unwrap_or(&line).to_owned(),
        _ => {
            lines[at] = format!("{}: {piece}", line.split(':').next().unwrap());
            lines[at + 1..].iter_mut().take_while(|inner| indent(inner) > indent(&line) + 1).for_each(String::clear);
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn no_mutation_panics_or_leaks() {
    let (mut imported, mut refused) = (0, 0);
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (mut inputs, options) = fixture(FIXTURES[rng.usize(..FIXTURES.len())]);
        for _ in 0..rng.u8(1..4) {
            let input = rng.usize(..inputs.len());
            inputs[input].text = mutate(&inputs[input].text, &mut rng);
        }
        let output = match import(&inputs, &options) {
            Ok(import) => {
                imported += 1;
                assert_eq!(import.documents().len(), import.report.pools.len(), "seed {seed}");
                import.everything()
            }
            Err(error) => {
                refused += 1;
                assert!(error.location.contains(".yaml:") && !error.fix.is_empty(), "seed {seed}: {error}");
                error.to_string()
            }
        };
        assert!(
            !output.to_lowercase().contains(&TOKEN.to_lowercase()) && !output.contains('\u{1b}'),
            "seed {seed}:\n{output}"
        );
    }
    assert!(imported > 400 && refused > 400, "{imported} imported, {refused} refused");
}

#[test]
fn any_string_is_read_back_as_it_was_written() {
    let parts = [
        " ", "\n", "\n", "\t", "\r", "#", ":", "-", "'", "\"", "\\", "0", "1", ".", "e", "y", "no", "~", "<<", "é",
        "\u{85}", "\u{feff}", "m",
    ];
    let mut rng = Rng::with_seed(1);
    for _ in 0..5000 {
        let text: String = (0..rng.usize(..6)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let value = json!({ "a": [text, { "b": text }], format!("{text}k"): text });
        let written = write(&Node::from(value.clone()));
        assert_eq!(Reader::default().read(&written, &Origin::default()).unwrap()[0].json(), value, "{written}");
        assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), value, "{written}");
    }
}

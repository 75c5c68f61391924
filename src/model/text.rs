//! Reading and showing text that came from outside.

use std::borrow::Cow;

/// At most `limit` characters on one line, with nothing that a terminal would act on.
pub fn plain(text: &str, limit: usize) -> String {
    let mut characters = text.trim().chars().map(|character| match character {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        // These reorder the text around them.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
        control if control.is_control() => '\u{fffd}',
        other => other,
    });
    let mut kept: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() && kept.pop().is_some() {
        kept.push('…');
    }
    kept
}

/// Decodes a file or a body: UTF-8, or UTF-16 if its byte order mark says so, as PowerShell writes it.
pub fn decode(content: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(content).0
}

/// `1 job`, `2 jobs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `45s`, `3m 20s`, `2h 5m`.
pub fn span(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_replaced_and_long_text_is_cut() {
        assert_eq!(plain("a\x1b[2J\nb\u{202e}", 20), "a\u{fffd}[2J b\u{fffd}");
        assert_eq!(plain(&"é".repeat(1_000_000), 4), "ééé…");
        assert_eq!(plain("four", 4), "four");
    }
}

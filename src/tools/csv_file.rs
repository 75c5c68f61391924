//! Reads and writes CSV as spreadsheets do: any of the usual separators, a title above the header, and empty rows.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use csv::{ByteRecord, ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::diagnostic;
use crate::model::{Diagnostic, text::plain};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must begin within this many bytes, and no row may be longer.
const MAX_ROW_BYTES: usize = 64 << 10;
const TEXT_LIMIT: usize = 600;

pub struct CsvFile {
    name: String,
    reader: csv::Reader<Box<dyn Read + Send>>,
    bytes_in_row: Arc<AtomicUsize>,
    columns: Vec<String>,
    /// A row with fewer fields than this is cut short.
    least_fields: usize,
    has_decimal_commas: bool,
    row: StringRecord,
}

impl CsvFile {
    /// The header is the first row that has all the `required` columns, in any letter case and with any spacing.
    pub fn open(path: &Path, required: &[&str]) -> Result<Self, Diagnostic> {
        let name = plain(&path.display().to_string(), 200);
        let unreadable = |error: io::Error| diagnostic(format!("cannot read {name}: {error}"), "check the path");
        let file = File::open(path).map_err(unreadable)?;
        let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut head = Vec::new();
        text.by_ref().take(MAX_ROW_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        let (separator, rows_before, columns) =
            find_header(&head, required).map_err(|missing| match head.trim_ascii() {
                [] => diagnostic(format!("{name} is empty"), format!("give it a header with {}", required.join(","))),
                [b'P', b'K', 3, 4, ..] => {
                    diagnostic(format!("{name} is a workbook or a zip file"), "save it as CSV UTF-8")
                }
                _ => diagnostic(
                    format!("{name} has no header with the column {}", missing.join(" or ")),
                    format!("begin it with a row that names at least {}", required.join(",")),
                ),
            })?;

        let bytes_in_row = Arc::new(AtomicUsize::new(0));
        let text: Box<dyn Read + Send> = Box::new(RowLimit(Cursor::new(head).chain(text), bytes_in_row.clone()));
        let mut reader = builder(separator).from_reader(text);
        reader.byte_records().take(rows_before + 1).for_each(drop);
        let position = |name: &&str| columns.iter().position(|column| *column == simplify(name));
        let least_fields = required.iter().filter_map(position).max().unwrap_or(0) + 1;
        Ok(Self {
            name,
            reader,
            bytes_in_row,
            columns,
            least_fields,
            has_decimal_commas: separator != b',',
            row: StringRecord::new(),
        })
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| *column == simplify(name))
    }

    /// Moves to the next row that is not empty. Returns false at the end.
    pub fn next_row(&mut self) -> Result<bool, Diagnostic> {
        loop {
            self.bytes_in_row.store(0, Ordering::Relaxed);
            let has_row = self.reader.read_record(&mut self.row).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { .. } => self.problem("its text is not UTF-8", "save the file as CSV UTF-8"),
                _ => self.problem(&error.to_string(), "look for a quote that is never closed"),
            })?;
            let used = Vec::from_iter(&self.row).iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1);
            let quote = "put a field that holds the separator in double quotes, and close every quote";
            return match used {
                0 if has_row => continue,
                0 => Ok(false),
                _ if self.row.as_slice().contains(['\n', '\r']) => {
                    Err(self.problem("a field holds a line break", quote))
                }
                _ if used > self.columns.len() => Err(self.problem("it has more fields than the header", quote)),
                _ if self.row.len() < self.least_fields => {
                    Err(self.problem("it has fewer fields than the header", "complete the row, or remove it"))
                }
                _ => Ok(true),
            };
        }
    }

    /// The current row's field, made safe to show. `None` if it is empty, or if there is no such column.
    pub fn text(&self, column: Option<usize>) -> Option<String> {
        let field = self.row.get(column?).filter(|field| !field.is_empty())?;
        Some(plain(field.strip_prefix('\'').filter(|_| may_be_formula(field)).unwrap_or(field), TEXT_LIMIT))
    }

    pub fn number(&self, column: Option<usize>) -> Result<Option<f64>, Diagnostic> {
        let Some(text) = self.text(column) else { return Ok(None) };
        let number = if self.has_decimal_commas { text.replace(',', ".").parse() } else { text.parse() };
        let number = number.ok().filter(|number| (0.0..1e12).contains(number));
        number.map(Some).ok_or_else(|| self.field_problem(column, "is not a number", "write it like 2 or 0.5"))
    }

    pub fn field_problem(&self, column: Option<usize>, what: &str, fix: &str) -> Diagnostic {
        let (number, value) = (column.unwrap_or(0) + 1, self.text(column).unwrap_or_default());
        self.problem(&format!("{:?} in column {number} {what}", plain(&value, 40)), fix)
    }

    pub fn problem(&self, what: &str, fix: &str) -> Diagnostic {
        let position = self.row.position().unwrap_or(self.reader.position());
        diagnostic(format!("{}, row {}: {what}", self.name, position.line().max(position.record() + 1)), fix)
    }
}

fn builder(separator: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder
}

/// The separator, the number of rows above the header, and its columns. Or else what the likeliest row lacks.
fn find_header<'a>(head: &[u8], required: &[&'a str]) -> Result<(u8, usize, Vec<String>), Vec<&'a str>> {
    let mut fewest_missing = required.to_vec();
    for separator in SEPARATORS {
        let columns = |row: ByteRecord| Vec::from_iter(row.iter().map(|name| simplify(&String::from_utf8_lossy(name))));
        for (index, columns) in
            builder(separator).from_reader(head).into_byte_records().flatten().map(columns).enumerate()
        {
            let missing = Vec::from_iter(required.iter().copied().filter(|name| !columns.contains(&simplify(name))));
            if missing.is_empty() {
                return Ok((separator, index, columns));
            }
            fewest_missing = std::cmp::min_by_key(fewest_missing, missing, Vec::len);
        }
    }
    Err(fewest_missing)
}

/// `Queued At` is `queued_at`.
fn simplify(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn may_be_formula(text: &str) -> bool {
    text.trim_start_matches('\'').trim_start().starts_with(['=', '+', '-', '@'])
}

/// A spreadsheet would run a field that starts like a formula. With an apostrophe before it, it shows the text.
pub fn escape(text: &str) -> String {
    let text = plain(text, TEXT_LIMIT);
    if may_be_formula(&text) { format!("'{text}") } else { text }
}

/// Text from users must have been through [`escape`].
pub fn write(rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    String::from_utf8(writer.into_inner().map_err(|error| error.into_error())?).map_err(io::Error::other)
}

/// The parser would otherwise read the rest of the file into one field.
struct RowLimit<R>(R, Arc<AtomicUsize>);

impl<R: Read> Read for RowLimit<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        match self.1.fetch_add(length, Ordering::Relaxed) > MAX_ROW_BYTES {
            true => Err(io::Error::other(format!("it is longer than {} KiB", MAX_ROW_BYTES >> 10))),
            false => Ok(length),
        }
    }
}

//! A report as people read it, before it becomes text, CSV or HTML.

mod html;

use std::{io, time::Duration};

use comfy_table::{CellAlignment, presets};

use super::csv_file;
use crate::model::text::{plain, span};

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// The period, and anything else that must be read before the figures.
    pub heading: Vec<String>,
    /// A name and a value each, for the top of the HTML page.
    pub figures: Vec<(String, String)>,
    pub charts: Vec<Chart>,
    pub curves: Vec<Curves>,
    /// CSV has only the first.
    pub tables: Vec<Table>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Table {
    pub title: String,
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// The value for a spreadsheet, and as people read it.
    Number(f64, String),
    /// Unknown, which is never shown as zero.
    Empty,
}

#[derive(Default)]
pub struct Chart {
    pub title: String,
    pub bars: Vec<Bar>,
    /// The bars are days, and stand side by side.
    pub is_over_time: bool,
}

#[derive(Default)]
pub struct Bar {
    pub label: String,
    pub value: f64,
    /// A second value, drawn paler behind the first.
    pub behind: f64,
    pub shown: String,
}

/// Two lines to compare, each in its own colour.
pub struct Curves {
    pub title: String,
    pub x_name: String,
    pub y_name: String,
    pub lines: [(String, Vec<Point>); 2],
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    pub label: String,
}

impl Cell {
    pub fn text(text: Option<&str>) -> Self {
        text.map_or(Self::Empty, |text| Self::Text(text.into()))
    }

    pub fn count(count: u64) -> Self {
        Self::Number(count as f64, count.to_string())
    }

    /// With two decimals, or more if it would otherwise read as zero.
    pub fn amount(amount: Option<f64>) -> Self {
        let decimals = |amount: f64| if amount != 0.0 && amount.abs() < 0.01 { 4 } else { 2 };
        amount.map_or(Self::Empty, |amount| Self::Number(amount, format!("{:.*}", decimals(amount), amount + 0.0)))
    }

    pub fn seconds(seconds: Option<f64>) -> Self {
        let shown = |seconds: f64| span(Duration::try_from_secs_f64(seconds.round()).unwrap_or_default());
        seconds.map_or(Self::Empty, |seconds| Self::Number(seconds, shown(seconds)))
    }

    pub fn shown(&self) -> String {
        match self {
            Self::Text(text) | Self::Number(_, text) => plain(text, 300),
            Self::Empty => "-".into(),
        }
    }
}

impl Table {
    pub fn new(title: &str, columns: &[&str]) -> Self {
        Self { title: title.into(), columns: columns.iter().map(|name| (*name).into()).collect(), rows: Vec::new() }
    }

    fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| matches!(row.get(column), Some(Cell::Number(..))))
    }

    fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(self.columns.iter().map(|name| plain(name, 100).to_uppercase()));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(Cell::shown)));
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            column.set_cell_alignment(if self.is_numeric(index) { CellAlignment::Right } else { CellAlignment::Left });
        }
        table.trim_fmt()
    }
}

impl Page {
    pub fn text(&self) -> String {
        let lines = |lines: &[String]| Vec::from_iter(lines.iter().map(|line| plain(line, 1000))).join("\n");
        let table = |(index, table): (usize, &Table)| match index {
            0 => table.text(),
            _ => format!("{}\n{}", table.title, table.text()),
        };
        let tables = self.tables.iter().enumerate().filter(|(_, table)| !table.rows.is_empty()).map(table);
        let heading = format!("{}\n{}", plain(&self.title, 100), lines(&self.heading));
        let paragraphs = [heading].into_iter().chain(tables).chain([lines(&self.notes)]);
        Vec::from_iter(paragraphs.filter(|paragraph| !paragraph.is_empty())).join("\n\n") + "\n"
    }

    /// Times are in seconds.
    pub fn csv(&self) -> io::Result<String> {
        let Some(table) = self.tables.first() else { return Ok(String::new()) };
        let field = |cell: &Cell| match cell {
            Cell::Text(text) => csv_file::escape(text),
            Cell::Number(number, _) => ((number * 1e6).round() / 1e6 + 0.0).to_string(),
            Cell::Empty => String::new(),
        };
        let header = table.columns.iter().map(|name| csv_file::escape(&name.to_lowercase().replace([' ', '-'], "_")));
        csv_file::write(
            [header.collect()].into_iter().chain(table.rows.iter().map(|row| row.iter().map(field).collect())),
        )
    }
}

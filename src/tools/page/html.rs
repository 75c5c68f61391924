//! One HTML file with its charts. It loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Chart, Page, Table};

/// The tables have the rest.
const BARS_SHOWN: usize = 15;

impl Page {
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.title) " · Startline" }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (self.title) }
                    @for line in &self.heading { p.faint { (line) } }
                    dl { @for (name, value) in &self.figures { div { dt { (name) } dd { (value) } } } }
                    @for chart in self.charts.iter().filter(|chart| !chart.bars.is_empty()) {
                        section { h2 { (chart.title) } (if chart.is_over_time { columns(chart) } else { bars(chart) }) }
                    }
                    @for own in self.tables.iter().filter(|table| !table.rows.is_empty()) { (table(own)) }
                    ul.faint { @for note in &self.notes { li { (note) } } }
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn percent(chart: &Chart, value: f64) -> f64 {
    let largest = chart.bars.iter().map(|bar| bar.value.max(bar.behind)).fold(f64::MIN_POSITIVE, f64::max);
    (value / largest * 1000.0).round().clamp(0.0, 1000.0) / 10.0
}

fn bars(chart: &Chart) -> Markup {
    html! {
        div.bars {
            @for bar in chart.bars.iter().take(BARS_SHOWN) {
                span { (bar.label) }
                svg aria-hidden="true" {
                    rect.behind width={ (percent(chart, bar.behind)) "%" } height="100%" {}
                    rect width={ (percent(chart, bar.value)) "%" } height="100%" {}
                }
                span.number { (bar.shown) }
            }
        }
    }
}

fn columns(chart: &Chart) -> Markup {
    let tallest =
        chart.bars.iter().max_by(|one, other| one.value.max(one.behind).total_cmp(&other.value.max(other.behind)));
    html! {
        @if let Some(bar) = tallest { p.faint { "Highest: " (bar.shown) " on " (bar.label) } }
        svg.columns viewBox={ "0 0 " (chart.bars.len()) " 100" } preserveAspectRatio="none" role="img" aria-label=(chart.title) {
            @for (index, bar) in chart.bars.iter().enumerate() {
                g {
                    title { (bar.label) ": " (bar.shown) }
                    @for (class, value) in [("behind", bar.behind), ("", bar.value)] {
                        @let height = percent(chart, value);
                        rect class=(class) x={ (index) ".1" } width="0.8" y=(format!("{:.1}", 100.0 - height)) height=(height) {}
                    }
                }
            }
        }
        div.axis.faint { @for bar in chart.bars.first().into_iter().chain(chart.bars.last()) { span { (bar.label) } } }
    }
}

fn table(table: &Table) -> Markup {
    let numeric = Vec::from_iter((0..table.columns.len()).map(|column| table.is_numeric(column)));
    html! {
        section {
            h2 { (table.title) }
            table {
                thead { tr { @for (name, is_numeric) in table.columns.iter().zip(&numeric) { th.number[*is_numeric] { (name) } } } }
                tbody {
                    @for row in &table.rows {
                        tr { @for (cell, is_numeric) in row.iter().zip(&numeric) { td.number[*is_numeric] { (cell.shown()) } } }
                    }
                }
            }
        }
    }
}

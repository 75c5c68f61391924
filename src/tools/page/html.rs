//! One HTML file with its charts. It loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Chart, Curves, Page, Point, Table};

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
                    div.plots { @for own in &self.curves { section { h2 { (own.title) } (plot(own)) } } }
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

fn plot(Curves { title, x_name, y_name, lines }: &Curves) -> Markup {
    let points = || lines.iter().flat_map(|(_, points)| points);
    let (right, top) =
        points().fold((f64::MIN_POSITIVE, f64::MIN_POSITIVE), |(x, y), own| (x.max(own.x), y.max(own.y)));
    let place = |point: &Point| ((50.0 + point.x / right * 330.0).round(), (190.0 - point.y / top * 170.0).round());
    let tick = |value: f64| format!("{value:.*}", if value < 10.0 && value > 0.0 { 2 } else { 0 });
    html! {
        svg.plot viewBox="0 0 400 230" role="img" aria-label={ (title) ": " (y_name) " against " (x_name) } {
            @for part in [0.0, 0.5, 1.0] {
                @let (x, y) = (50.0 + 330.0 * part, 190.0 - 170.0 * part);
                line x1="50" x2="380" y1=(y) y2=(y) {}
                text x="44" y=(y + 4.0) text-anchor="end" { (tick(top * part)) }
                text x=(x) y="206" text-anchor="middle" { (tick(right * part)) }
            }
            text x="50" y="10" { (y_name) }
            text x="215" y="224" text-anchor="middle" { (x_name) }
            @for (index, (name, points)) in lines.iter().enumerate() {
                g.second[index > 0] {
                    polyline points=(String::from_iter(points.iter().map(place).map(|(x, y)| format!("{x},{y} ")))) {}
                    @for point in points {
                        @let (x, y) = place(point);
                        circle cx=(x) cy=(y) r="3.5" { title { (point.label) } }
                    }
                    circle cx="280" cy=(36 + 16 * index) r="3.5" {}
                    text x="290" y=(40 + 16 * index) { (name) }
                }
            }
        }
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

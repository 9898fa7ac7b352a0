//! `report.html`: one file with no script and no link outside itself. Every part has a cap, so a huge run stays small.

mod comparison;
mod figures;
mod gantt;
mod graph;
mod plot;
mod rows;
mod summary;
mod traces;

use std::path::Path;

use maud::{DOCTYPE, Html, html};

use super::format_count;
use super::terminal::{format_rounded, truncate_text};
use super::{AnalysisResult, DETAIL_TABLES, Results, SUMMARY_TABLES};
use tickwright_core::config::{ConfigValue, Value};
use tickwright_core::descriptor::{Alert, Method, TableRole, TableSchema};
use tickwright_core::diagnostic::Span;
use tickwright_core::table::{Cell, Table, Verdict};

pub use self::comparison::render_comparison;
use self::rows::Rows;

const MAX_ROWS: usize = 200;
const MAX_EXTRA_ROWS: usize = 50;
const MAX_COLUMNS: usize = 40;
const MAX_LIST_ITEMS: usize = 20;
const MAX_CHARACTERS: usize = 400;

pub fn render_page(results: &Results) -> String {
    let title = Path::new(&results.title).file_stem().unwrap_or_default().to_string_lossy();
    let models = results.model_files.iter().filter_map(|file| file.file_name()).take(MAX_LIST_ITEMS);
    let draws = results.analyses.iter().any(|analysis| analysis.kind.method == Method::Simulation);
    let time_title = results.time_unit.map_or("time".to_owned(), |unit| format!("time ({unit})"));
    let body = html! {
        header {
            p.brand { "tickwright report" }
            h1 { (title) }
            @if !results.description.is_empty() { p.lead { (results.description) } }
            p.facts {
                @for model in models { code { (model.to_string_lossy()) } }
                @if draws && !results.is_seed_overridden { span { "seed " (results.seed) } }
                @if !results.swept.is_empty() { span { "swept over " (results.swept.join(", ")) } }
            }
            @if results.is_seed_overridden || !results.overrides.is_empty() {
                p.facts {
                    span { "overrides" }
                    @if results.is_seed_overridden { code { "seed " (results.seed) } }
                    @for assignment in &results.overrides { code { (truncate_text(assignment, MAX_CHARACTERS)) } }
                }
            }
        }
        main {
            (summary::render_verdicts(results))
            (render_notes(&results.notes))
            @for (index, answer) in results.analyses.iter().enumerate() {
                (render_section(index, answer, &results.swept, &time_title))
            }
        }
    };
    render_document(&title, body)
}

fn render_document(title: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " · tickwright" }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body {
                (body)
                footer {
                    "Written by tickwright " (env!("CARGO_PKG_VERSION"))
                    ". Fractions are rounded here; the CSV files hold every row and every digit."
                }
            }
        }
    };
    page.into_string()
}

fn render_section(index: usize, analysis: &AnalysisResult, swept: &[String], time_title: &str) -> Html {
    let AnalysisResult { name, kind, keys, output: findings, requirements } = analysis;
    let extra =
        |name: &str| findings.extra_tables.iter().find(|(table_name, _)| table_name == name).map(|(_, table)| table);
    let main = Rows::new(&findings.table, swept);
    let thresholds: Vec<_> = requirements.iter().flat_map(|requirement| requirement.thresholds.clone()).collect();
    html! {
        section id=(format_anchor(index)) {
            h2 { (summary::render_title(analysis)) (summary::render_badge(analysis)) }
            @if !keys.entries.is_empty() {
                dl.keys {
                    @for (key, value) in &keys.entries {
                        @if let ("measures", Value::Table(inner)) = (key.text(), &value.value) {
                            @for (name, value) in inner.entries.iter().take(MAX_LIST_ITEMS) {
                                div.whole { (render_setting(name, value)) }
                            }
                        } @else { div { (render_setting(key, value)) } }
                    }
                }
            }
            @for requirement in requirements {
                @let holds = requirement.failures.is_empty();
                div.requirement.failed[!holds] {
                    strong { @if holds { "Holds: " } @else { "Fails: " } } code { (requirement.text) }
                    (render_list(&requirement.failures))
                }
            }
            div.figures {
                @if let Some(table) = extra("timeline") { (gantt::render_charts(&Rows::new(table, swept), &main, time_title)) }
                (figures::render_table_charts(kind, &main, time_title, &thresholds))
                @for (part, table) in &findings.extra_tables { (figures::render_side_charts(part, table, swept)) }
                (graph::render_figures(analysis))
            }
            @if kind.table.role == TableRole::Path { (traces::render_paths(&main, "Run", true)) }
            @else { (render_table(&findings.table, Some(&kind.table), &format!("{name}.csv"), MAX_ROWS)) }
            (render_notes(&findings.notes))
            @if let Some(table) = extra("histogram") { div.figures { (figures::render_distributions(&Rows::new(table, swept))) } }
            @if let Some(table) = extra("witness") {
                h3 { "Witnesses" }
                (traces::render_paths(&Rows::new(table, swept), "Path", findings.verdict == Verdict::Violated))
            }
            @for (part, rows) in findings.extra_tables.iter().filter(|(part, _)| !DETAIL_TABLES.contains(&part.as_str())) {
                details open[SUMMARY_TABLES.contains(&part.as_str())] {
                    summary { (part) span.aside { (format_count(rows.rows.len(), "row")) } }
                    (render_table(rows, kind.find_side_table(part), &format!("{name}.{part}.csv"), MAX_EXTRA_ROWS))
                }
            }
        }
    }
}

fn render_setting(key: &Span, value: &ConfigValue) -> Html {
    html! { dt { (truncate_text(key.text(), 40)) } dd { code { (truncate_text(&value.to_string(), MAX_CHARACTERS)) } } }
}

fn format_anchor(index: usize) -> String {
    format!("analysis-{}", index + 1)
}

fn render_table(table: &Table, schema: Option<&TableSchema>, file: &str, max_rows: usize) -> Html {
    let rows = &table.rows[..table.rows.len().min(max_rows)];
    let columns = table.columns.iter().enumerate().take(MAX_COLUMNS);
    let numeric: Vec<bool> =
        columns.clone().map(|(index, _)| rows.iter().any(|row| row[index].to_f64().is_some())).collect();
    let is_fault = |name: &str, cell| {
        schema.and_then(|schema| schema.find_column(name)).is_some_and(|column| column.raises_alert(Alert::Fault, cell))
    };
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for (at, name) in columns.clone() { th.number[numeric[at]] { (name) } } } }
                tbody {
                    @for row in rows {
                        tr {
                            @for (at, name) in columns.clone() {
                                @let text = truncate_text(&format_cell(&row[at]), MAX_CHARACTERS);
                                td.number[numeric[at]].long[text.len() > 40].bad[is_fault(name, &row[at])] { (text) }
                            }
                        }
                    }
                }
            }
        }
        p.source {
            @if rows.len() < table.rows.len() { "The first " (rows.len()) " of " (table.rows.len()) " rows of " }
            @else if table.columns.len() > MAX_COLUMNS { "The first " (MAX_COLUMNS) " columns of " }
            @if file.is_empty() { @if rows.len() < table.rows.len() { "the table" } } @else { a href=(file) { (file) } }
        }
    }
}

fn format_cell(cell: &Cell) -> String {
    if *cell == Cell::INFINITE { "∞".into() } else { format_rounded(cell) }
}

fn render_notes(notes: &[String]) -> Html {
    html! { @if !notes.is_empty() { div.notes { (render_list(notes)) } } }
}

fn render_list(sentences: &[String]) -> Html {
    html! {
        @if !sentences.is_empty() {
            ul {
                @for sentence in sentences.iter().take(MAX_LIST_ITEMS) { li { (truncate_text(sentence, 5 * MAX_CHARACTERS)) } }
                @if sentences.len() > MAX_LIST_ITEMS { li { "and " (sentences.len() - MAX_LIST_ITEMS) " more" } }
            }
        }
    }
}

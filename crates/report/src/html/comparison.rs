//! The page of a comparison: its differences, and then each file with its old and new side.

use maud::{Html, html};
use tickwright_core::descriptor::TableRole;
use tickwright_core::diagnostic::Span;
use tickwright_core::table::{Cell, Table};

use super::rows::{Rows, subsample_evenly};
use super::{MAX_EXTRA_ROWS, MAX_ROWS, figures, render_document, render_table, summary};
use crate::compare::{Comparison, Registry, parse_file};

const MAX_FILES: usize = 40;
const MAX_POINTS: usize = 4;
const MAX_PARSED_ROWS: usize = 5000;
const SIDES: [&str; 2] = ["old", "new"];

pub fn render_comparison(comparison: &Comparison, registry: Registry) -> String {
    let mut files: Vec<_> = comparison.files.iter().collect();
    let has_difference = |name: &str| comparison.differences.rows.iter().any(|row| row[0] == name.into());
    // A main table precedes its side tables.
    files.sort_by_cached_key(|(name, _)| (!has_difference(name), name.trim_end_matches(".csv").to_owned()));
    let body = html! {
        header { p.brand { "tickwright report" } h1 { "Comparison" } }
        main {
            section #verdicts { h2 class=(summary::get_css_class(comparison.verdict)) { (comparison.summary) } }
            @if !comparison.differences.rows.is_empty() {
                section { h2 { "Differences" } (render_table(&comparison.differences, None, "", MAX_ROWS)) }
            }
            @for (name, sides) in files.iter().take(MAX_FILES) { (render_file(name, sides, registry).unwrap_or_else(|| html! {})) }
            @if files.len() > MAX_FILES { p.source { "The first " (MAX_FILES) " of " (files.len()) " files." } }
        }
    };
    render_document("Comparison", body)
}

/// Returns `None` for a file that does not parse, which the comparison did not read either.
fn render_file(name: &str, sides: &[Span; 2], registry: Registry) -> Option<Html> {
    let [old, new] = sides.each_ref().map(|text| parse_file(registry, name, text, MAX_PARSED_ROWS).ok());
    let (old, new) = (old?, new?);
    let schema = new.schema.map(|(_, schema)| schema);
    let is_parameter = |column: &&String| schema.is_some_and(|schema| schema.find_column(column).is_none());
    let mut swept: Vec<String> = new.table.columns.iter().take_while(is_parameter).cloned().collect();
    let joined = interleave_sides([&old.table, &new.table], swept.len());
    swept.push("side".into());
    let rows = Rows::new(&joined, &swept);
    Some(html! {
        section {
            h2 { (name) }
            @match new.schema {
                Some((kind, schema)) if schema.name.is_empty() => div.figures { (figures::render_table_charts(kind, &rows, "time", &[])) },
                Some((_, schema)) if schema.name == "histogram" => (render_each_point(&rows, figures::render_distributions)),
                Some((_, schema)) if schema.name == "curve" => (render_each_point(&rows, figures::render_curves)),
                _ => {},
            }
            details open[schema.is_none_or(|schema| schema.role != TableRole::Sample && schema.name != "curve")] {
                summary { "Tables" }
                div.sides {
                    @for (side, file) in SIDES.iter().zip([&old, &new]) {
                        div { h3 { (side) } (render_table(&file.table, schema, "", MAX_EXTRA_ROWS)) }
                    }
                }
            }
        }
    })
}

/// Renders the charts of each point of the sweep, so that each chart has only an old and a new series.
fn render_each_point(rows: &Rows, render_charts: fn(&Rows) -> Html) -> Html {
    let columns = rows.swept_columns();
    let points = rows.group_by_columns(&columns[..columns.len() - 1]);
    let point_count = points.len();
    html! {
        @for (_, point) in subsample_evenly(points, MAX_POINTS) { div.figures { (render_charts(&point)) } }
        @if point_count > MAX_POINTS { p.source { "Showing " (MAX_POINTS) " of " (point_count) " points of the sweep." } }
    }
}

/// Joins the tables with a column `side` after the swept parameters. The new rows of a point follow its old rows.
fn interleave_sides(tables: [&Table; 2], parameter_count: usize) -> Table {
    let mut joined = Table::default();
    // The new table comes first, so that its columns lead.
    for (side, table) in SIDES.into_iter().zip(tables).rev() {
        let (mut table, position) = (table.clone(), parameter_count.min(table.columns.len()));
        table.columns.insert(position, "side".into());
        table.rows.iter_mut().for_each(|row| row.insert(position, side.into()));
        joined.append(table);
    }
    let mut points = indexmap::IndexSet::new();
    let mut get_order = |row: &[Cell]| {
        let point: Vec<String> = row[..parameter_count].iter().map(Cell::to_string).collect();
        (points.insert_full(point).0, row[parameter_count] == SIDES[1].into())
    };
    joined.rows.sort_by_cached_key(|row| get_order(row));
    joined
}

//! Finds the descriptor of a CSV file from its name and its header. A file may be compared apart from its directory.

use std::cmp::Reverse;

use tickwright_core::csv_reader::normalize_header;
use tickwright_core::descriptor::{AnalysisKind, Column, TableSchema};

/// Every kind of analysis whose tables may occur.
pub type Registry<'a> = &'a [&'static AnalysisKind];

/// The analysis and the side table in a name such as `runs/latency.witness.csv`. An analysis has no dot in its name.
pub(crate) fn split_side_table_name(file_name: &str) -> Option<(&str, &str)> {
    let (stem, _) = file_name.rsplit_once('.')?;
    stem.rsplit_once('.').filter(|(_, table_name)| !table_name.contains('/'))
}

pub(crate) fn find_side_table(registry: Registry, file_name: &str) -> Option<&'static TableSchema> {
    let (_, table_name) = split_side_table_name(file_name)?;
    registry.iter().find_map(|kind| kind.find_side_table(table_name))
}

pub(crate) fn iter_tables(registry: Registry) -> impl Iterator<Item = (&'static AnalysisKind, &'static TableSchema)> {
    registry.iter().flat_map(|&kind| [&kind.table].into_iter().chain(kind.side_tables).map(move |table| (kind, table)))
}

/// The index of `column` in the folded `header_names`. An earlier header of that name is a swept parameter.
pub(crate) fn find_header_name(header_names: &[String], column: &Column) -> Option<usize> {
    let name = normalize_header(column.name);
    header_names.iter().rposition(|header_name| *header_name == name)
}

/// The table that has the most of the folded `header_names`, and then the fewest other mandatory columns. Since swept
/// parameters come first and may have any name, a remaining tie goes to the table that starts last.
pub(crate) fn identify_table(
    registry: Registry,
    file_name: &str,
    header_names: &[String],
) -> Option<(&'static AnalysisKind, &'static TableSchema)> {
    let side_table_name = find_side_table(registry, file_name).map(|table| table.name);
    let is_present = |column: &&Column| find_header_name(header_names, column).is_some();
    let candidates = iter_tables(registry).filter(|(_, table)| {
        // One common word, such as `time`, does not identify a table.
        table.iter_columns().filter(is_present).enumerate().any(|(index, column)| index > 0 || column.is_key)
    });
    candidates.min_by_key(|(_, table)| {
        let mandatory = || table.iter_columns().filter(|column| !column.is_optional);
        let absent_count = mandatory().filter(|column| !is_present(column)).count();
        let start = mandatory().filter_map(|column| find_header_name(header_names, column)).min();
        let is_misnamed = side_table_name.is_some_and(|name| name != table.name);
        let present_count = mandatory().filter(is_present).count();
        (is_misnamed, Reverse(present_count), absent_count, !table.name.is_empty(), Reverse(start))
    })
}

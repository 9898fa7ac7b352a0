//! Tables as CSV.

use std::fmt::Write;

use tickwright_core::table::{Cell, Table};

pub fn format_table(table: &Table) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let header: Vec<Cell> = table.columns.iter().map(|name| name.as_str().into()).collect();
    let mut field = String::new();
    for row in std::iter::once(&header).chain(&table.rows) {
        for cell in row {
            field.clear();
            let guard = if matches!(cell, Cell::Text(text) if is_spreadsheet_formula(text)) { "'" } else { "" };
            write!(field, "{guard}{cell}").expect("a string takes any text");
            writer.write_field(&field).expect("memory takes any field");
        }
        writer.write_record(None::<&[u8]>).expect("a table's rows are equally long");
    }
    String::from_utf8(writer.into_inner().expect("memory takes any field")).expect("the fields are text")
}

fn is_spreadsheet_formula(text: &str) -> bool {
    let is_number = || text.parse().is_ok_and(f64::is_finite);
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number()
}

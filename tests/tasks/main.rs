//! Task sets and architectures: hand-computed results, brute force on random sets, and the readers.

#[path = "../common/mod.rs"]
mod common;
mod continuous;
mod deadlock;
mod random;
mod random_systems;
mod reader_defaults;
mod readers;
mod response;
mod risk;
mod schedule;
mod systems;
mod table_formats;

use std::sync::LazyLock;

use common::TestDirectory;
use tickwright::scenario::{Overrides, Scenario};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::limits::Limits;
use tickwright_core::table::{AnalysisOutput, Table};

/// Runs analyses, given as inline TOML tables without their braces, on a task file.
fn try_run_analyses(
    file: &str,
    parameters: &str,
    analyses: &[String],
    max_states: Option<u64>,
) -> Result<Vec<AnalysisOutput>> {
    static LIMITS: LazyLock<Limits> = LazyLock::new(Limits::default);
    let directory = TestDirectory::with_files(&[("tasks.csv", file)]);
    let tables: String =
        analyses.iter().enumerate().map(|(index, keys)| format!("{{ name = 'a{index}', {keys} }},")).collect();
    let text = format!("model = 'tasks.csv'\nparameters = {{ {parameters} }}\nanalysis = [{tables}]");
    let limits = Limits { max_states, ..LIMITS.clone() };
    let results =
        Scenario::parse(Span::from_string("scenario", text), &directory.path(""), &Overrides::default(), &limits)?
            .run()?;
    Ok(results.analyses.into_iter().map(|answer| answer.output).collect())
}

fn run_analysis(file: &str, parameters: &str, analysis: &str) -> AnalysisOutput {
    let output = try_run_analyses(file, parameters, &[analysis.into()], None);
    output.unwrap_or_else(|error| panic!("{error}\n{parameters}\n{file}")).remove(0)
}

fn expect_input_error(file: &str, parameters: &str) -> String {
    let error = try_run_analyses(file, parameters, &["kind = 'schedule', until = 1".into()], None).expect_err(file);
    assert_eq!(error.exit_status(), 2);
    error.message().to_owned()
}

fn get_column(table: &Table, name: &str) -> Vec<String> {
    let column = table.find_column(name).unwrap_or_else(|| panic!("no column {name}"));
    table.rows.iter().map(|row| row[column].to_string()).collect()
}

/// An empty cell is infinite.
fn get_numeric_column(table: &Table, name: &str) -> Vec<f64> {
    get_column(table, name).iter().map(|cell| cell.parse().unwrap_or(f64::INFINITY)).collect()
}

fn get_extra_table<'a>(output: &'a AnalysisOutput, name: &str) -> &'a Table {
    &output.extra_tables.iter().find(|(table_name, _)| table_name == name).expect(name).1
}

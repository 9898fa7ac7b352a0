//! Real-Time Maude models in dense time.

mod examples;
mod network;
mod random_networks;
mod regions;

use tickwright_analysis::{AnalysisContext, Input};
use tickwright_core::config::ConfigTable;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::limits::Limits;
use tickwright_core::model::Model;
use tickwright_core::table::{AnalysisOutput, Cell};
use tickwright_core::time::Time;

fn parse_keys(text: &str) -> ConfigTable {
    ConfigTable::parse(&Span::from_string("scenario.toml", text)).unwrap()
}

/// `keys` are those of a scenario's model, such as `tick`.
fn load_model(text: &str, keys: &str) -> Box<dyn Model> {
    let name = format!("{}-{:?}.rtmaude", std::process::id(), std::thread::current().id());
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, text).unwrap();
    let model =
        tickwright_maude::theory::open_model(std::slice::from_ref(&path), &mut parse_keys(keys), &Limits::default());
    std::fs::remove_file(path).unwrap();
    model.unwrap_or_else(|error| panic!("{}", error.render(false)))
}

fn run_analysis(model: &dyn Model, initial: &str, kind: &str, keys: &str) -> Result<AnalysisOutput> {
    let limits = Limits { max_states: Some(20_000), ..Limits::default() };
    let mut system = model.build_system(parse_keys(""), &limits)?;
    let state = system.parse_initial_state(Some(&Span::from_string("initial", initial)))?;
    let inputs = vec![Input { name: String::new(), weight: 1.into(), state }];
    let mut context = AnalysisContext::new(system, inputs, false, 0, &limits, &|_| unreachable!("there is one model"));
    context.run_analysis(&Span::from_string("kind", kind), parse_keys(keys))
}

/// The cells of the first row, with exact fractions.
fn format_first_row(output: &AnalysisOutput) -> Vec<String> {
    let format_cell = |cell: &Cell| match cell {
        Cell::Exact(Time::Ratio(ratio)) => ratio.to_string(),
        _ => cell.to_string(),
    };
    output.table.rows[0].iter().map(format_cell).collect()
}

fn get_first_row(model: &dyn Model, initial: &str, kind: &str, keys: &str) -> Vec<String> {
    format_first_row(
        &run_analysis(model, initial, kind, keys).unwrap_or_else(|error| panic!("{}", error.render(false))),
    )
}

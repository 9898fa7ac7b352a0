//! Reference cases with published or closed-form results.
//!
//! A case is a directory with `expected/` and a `scenario.toml`, or else it uses the shipped scenario of the same name.
//! Only the expected columns are checked. `truth` must lie between `low` and `high`, which are at most `widest` apart.

#[path = "../common/mod.rs"]
mod common;

use std::collections::HashMap;
use std::path::Path;

use common::{TestDirectory, resolve_project_path};

type Row = HashMap<String, String>;

fn read_rows(file: &Path) -> Vec<Row> {
    let mut reader = csv::Reader::from_path(file).unwrap_or_else(|cause| panic!("{}: {cause}", file.display()));
    reader.deserialize().map(Result::unwrap).collect()
}

fn is_equal_cell(expected: &str, actual: &str) -> bool {
    match (expected.parse::<f64>(), actual.parse::<f64>()) {
        (Ok(expected), Ok(actual)) if expected.is_finite() => (expected - actual).abs() <= 1e-6 * expected.abs(),
        _ => expected.replace(' ', "") == actual.replace(' ', ""),
    }
}

fn matches_row(expected: &Row, actual: &Row) -> bool {
    let number = |row: &Row, column: &str| row.get(column).and_then(|cell| cell.parse().ok()).unwrap_or(f64::NAN);
    let (low, high) = (number(actual, "low"), number(actual, "high"));
    expected.iter().all(|(column, value)| match column.as_str() {
        "truth" => (low..=high).contains(&number(expected, column)),
        "widest" => high - low <= number(expected, column),
        _ => actual.get(column).is_some_and(|cell| is_equal_cell(value, cell)),
    })
}

fn check_case(case: &str) {
    let local_scenario = resolve_project_path(&format!("tests/reference_cases/{case}/scenario.toml"));
    let scenario = if Path::new(&local_scenario).exists() {
        local_scenario
    } else {
        resolve_project_path(&format!("scenarios/{case}.toml"))
    };
    let directory = TestDirectory::with_files(&[]);
    let run = directory.run(&["run", &scenario, "--out", "out"]);
    assert!(matches!(run.status, 0 | 1), "status {}: {}", run.status, run.stderr);
    for file in std::fs::read_dir(resolve_project_path(&format!("tests/reference_cases/{case}/expected")))
        .unwrap()
        .map(Result::unwrap)
    {
        let (name, expected) = (file.file_name(), read_rows(&file.path()));
        let actual = read_rows(&directory.path("out").join(&name));
        assert_eq!(actual.len(), expected.len(), "the rows of {name:?}");
        for (expected, actual) in expected.iter().zip(&actual) {
            assert!(matches_row(expected, actual), "{name:?} has {actual:?}, not {expected:?}");
        }
    }
}

macro_rules! cases {
    ($($case:ident)*) => {
        $(#[test]
        fn $case() {
            check_case(&stringify!($case).replace('_', "-"));
        })*

        #[test]
        fn every_directory_is_listed() {
            for entry in std::fs::read_dir(resolve_project_path("tests/reference_cases")).unwrap().map(Result::unwrap) {
                let name = entry.file_name().into_string().unwrap().replace('-', "_");
                assert!(entry.path().is_file() || [$(stringify!($case)),*].contains(&name.as_str()), "{name}");
            }
        }
    };
}

cases! {
    cycles dice
    objects_awaiting objects_blocking objects_flooding
    queue_inside queue_outside
    risk_avionics risk_avionics_mended risk_rover
    search_engine search_engine_popular search_engine_rare
    single_server slotted_queue stop_and_wait
    tasks_backlog tasks_deadlock tasks_inversion tasks_overload
}

//! Results across a sweep, on a model whose value is `scale` times an exponential variable, plus `shift`.

use crate::common::{CommandOutput, TestDirectory};
use crate::models::{Row, assert_interval_contains, parse_rows, run_estimate, wrap_timed_module};

fn run_study(parameters: &str, keys: &str) -> (CommandOutput, TestDirectory) {
    let body = "ops scale shift seed : -> Float . eq scale = 1.0 . eq shift = 0.0 . eq seed = 1.0 .
        rl a => observe('x, scale * exponential(1.0) + shift) .";
    let top = format!("initial = '{{a}}'\nparameters = {{ {parameters} }}");
    run_estimate(&wrap_timed_module(body), &top, &format!("measures.x.observed = 'x'\n{keys}"))
}

fn read_side_table(directory: &TestDirectory, name: &str) -> Vec<Row> {
    parse_rows(&directory.read(&format!("out/estimate.{name}.csv")))
}

#[test]
fn a_paired_difference_is_narrower_than_the_estimates() {
    let (run, directory) = run_study("scale = [1.1, 1, 2], shift = [0, 5]", "runs = 400\nreference = { scale = 1 }");
    assert_eq!(run.status, 0, "{}", run.stderr);
    let rows = read_side_table(&directory, "difference");
    assert_eq!(rows.len(), 4);
    assert_interval_contains(&rows[1], 0.1, 0.05);
    assert_interval_contains(&rows[2], 1.0, 0.5);
    assert!(!directory.read("out/manifest.json").contains("runs.csv"));
}

#[test]
fn sensitivity_is_the_slope_in_each_parameter() {
    let (_, directory) = run_study("scale = [1, 3], shift = [4, 0, 1]", "runs = 400\nsensitivity = true");
    let rows = read_side_table(&directory, "sensitivity");
    assert_interval_contains(&rows[0], 1.0, 0.5);
    assert!(rows[1]["parameter"] == "shift" && (rows[1]["estimate"].parse::<f64>().unwrap() - 1.0).abs() < 1e-9);
    assert!((rows[1]["elasticity"].parse::<f64>().unwrap() - 0.5).abs() < 0.05, "{rows:?}");
}

#[test]
fn the_least_value_is_decided_only_where_the_intervals_allow() {
    for (threshold, status, least, least_possible) in [(2.5, 0, "2", "2"), (3.0, 3, "3", "2"), (9.0, 1, "", "")] {
        let keys = format!("runs = 400\nminimize = 'shift'\nrequire = 'x.estimate >= {threshold}'");
        let (run, directory) = run_study("shift = [3, 0, 1, 2]", &keys);
        let row = &read_side_table(&directory, "minimum")[0];
        assert_eq!((run.status, &*row["least"], &*row["least_possible"]), (status, least, least_possible));
        assert_eq!(parse_rows(&directory.read("out/estimate.csv"))[0]["confidence"], "0.99975");
    }
}

#[test]
fn a_measure_is_compared_within_its_own_margin() {
    for (margin, status) in [("'100%'", 0), ("0.01", 1)] {
        let (_, directory) = run_study("shift = 1", &format!("runs = 2000\nmeasures.x.margin = {margin}"));
        directory.run(&["run", "s.toml", "--out", "new", "--set", "shift=2"]);
        assert_eq!(directory.run(&["compare", "out", "new"]).status, status);
    }
}

#[test]
fn a_study_of_a_parameter_that_is_not_swept_is_rejected() {
    for (keys, expected) in
        [("reference = { scale = 1 }", "`scale` is not swept"), ("reference = { shift = 7 }", "over 0, 1 only")]
    {
        let (run, _) = run_study("shift = [0, 1]", &format!("runs = 1\n{keys}"));
        assert!(run.status == 2 && run.stderr.contains(expected), "{}", run.stderr);
    }
}

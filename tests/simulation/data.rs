//! `[data]`: CSV files bound to constants.

use crate::common::{CommandOutput, TestDirectory};
use crate::models::{Row, assert_interval_contains, parse_rows, wrap_timed_module};

fn run_with_data(csv: &str, binding: &str, value: &str) -> (CommandOutput, TestDirectory) {
    let model = wrap_timed_module(&format!("pr DATA . op d : -> Data . rl a => observe('x, {value}) ."));
    let scenario = format!(
        "model = 'm.maude'\ninitial = '{{a}}'\n{binding}\n[[analysis]]\nkind = 'estimate'\nruns = 2000\n\
         confidence = 0.999\nmeasures.x.observed = 'x'"
    );
    let directory = TestDirectory::with_files(&[("m.maude", &model), ("s.toml", &scenario), ("d.csv", csv)]);
    (directory.run(&["run", "s.toml", "--out", "out"]), directory)
}

fn estimate_value(csv: &str, binding: &str, value: &str) -> Row {
    let (run, directory) = run_with_data(csv, binding, value);
    assert_eq!(run.status, 0, "{}", run.stderr);
    parse_rows(&directory.read("out/estimate.csv")).remove(0)
}

#[test]
fn a_column_is_indexed_and_sampled() {
    let (csv, binding) =
        ("\u{feff}id;Time (ms)\r\na;1,5\r\nb;2,5\r\nc;8\r\nd;\r\n", "data.d = { file = 'd.csv', column = 'time ms' }");
    assert_eq!(estimate_value(csv, binding, "d[1] + float(size(d))")["estimate"], "5.5");
    assert_interval_contains(&estimate_value(csv, binding, "sample(d)"), 4.0, 0.6);
}

#[test]
fn weights_and_bins_define_the_distribution() {
    let csv = "from,to,count\n0,2,3\n2,10,0\n10,20,1\n";
    let weighted = "data.d = { file = 'd.csv', column = 'to', weight = 'count' }";
    assert_interval_contains(&estimate_value(csv, weighted, "sample(d, 'stream)"), 6.5, 1.5);
    let histogram = "data.d = { file = 'd.csv', low = 'from', high = 'to', weight = 'count' }";
    assert_interval_contains(&estimate_value(csv, histogram, "sample(d) < 0.5"), 0.75 / 4.0, 0.08);
}

#[test]
fn a_file_of_several_chunks_keeps_its_rows_and_line_numbers() {
    let csv: String = (0..3000).map(|row| format!("{row},\"{}\n\"\n", "x".repeat(1000))).collect();
    let binding = "data.d = { file = 'd.csv', column = 't' }";
    assert_eq!(estimate_value(&format!("t,note\n{csv}"), binding, "d[2999] + float(size(d))")["estimate"], "5999");
    let (run, _) = run_with_data(&format!("t,note\n{csv}oops,\n"), binding, "d[0]");
    assert!(run.stderr.contains("d.csv:6002:1"), "{}", run.stderr);
}

#[test]
fn invalid_data_is_rejected_with_its_cause() {
    for (csv, binding, expected) in [
        ("t\n1\n", "", "no file is bound to `d`"),
        ("t\n1\n", "data.d = 'd.csv'", "`d[1]` is out of range"),
        ("t\n1\n", "data.e = 'd.csv'", "no constant `e` of the sort Data"),
        ("1\n2\n3\n", "data.d = 'd.csv'", "no header row"),
        ("t\n", "data.d = 'd.csv'", "has no values"),
        ("t\n1\nNaN\n", "data.d = 'd.csv'", "expected a finite number"),
        ("t,u\n1,1\n", "data.d = 'd.csv'", "several columns"),
        ("t,u\n1,1\n,2\n3,3\n", "data.d = { file = 'd.csv', column = 't' }", "a value is missing"),
        ("id,t\na,1\nb,2\nTotal,3\n", "data.d = { file = 'd.csv', column = 't' }", "labelled `Total`"),
        ("t,u\n1,-1\n", "data.d = { file = 'd.csv', column = 't', weight = 'u' }", "cannot be negative"),
    ] {
        let (run, _) = run_with_data(csv, binding, "d[1]");
        assert!(run.status == 2 && run.stderr.contains(expected), "{expected}: {}", run.stderr);
    }
}

//! `tickwright compare` on tables written by hand.

mod common;

use common::{CommandOutput, TestDirectory};

const DELAYS: &str = "loss,input,weight,min,max\n0.2,a,0.5,20,100\n0.2,b,0.5,30,inf\n0.5,a,0.5,20,200\n";
const ESTIMATES: &str = "measure,estimate,low,high,runs,method,confidence,std_error,samples,unfinished\n";

fn run_compare(old: &str, new: &str, options: &[&str]) -> CommandOutput {
    TestDirectory::with_files(&[("old.csv", old), ("new.csv", new)])
        .run(&[&["compare", "old.csv", "new.csv"], options].concat())
}

fn assert_output_contains(run: &CommandOutput, status: i32, fragments: &[&str]) {
    let output = format!("{}{}", run.stdout, run.stderr);
    assert!(run.status == status && fragments.iter().all(|word| output.contains(word)), "{}: {output}", run.status);
}

/// A row for a mean of 10,000 runs.
fn format_mean_row(name: &str, value: f64, error: f64) -> String {
    let (low, high) = (value - 1.96 * error, value + 1.96 * error);
    format!("{name},{value},{low},{high},10000,student-t (approximate),0.95,{error},10000,0\n")
}

fn compare_estimates(old: &str, new: &str, options: &[&str]) -> i32 {
    run_compare(&format!("{ESTIMATES}{old}"), &format!("{ESTIMATES}{new}"), options).status
}

#[test]
fn rows_match_by_key_in_any_csv_dialect() {
    for saved in [
        "loss,input,weight,min,max\n0.5,a,0.5,20,200\n0.2,b,0.5,30,inf\n0.2,a,0.5,20,100\n",
        "\u{feff}Baseline\r\nLoss;Input;Weight;Min;Max;\r\n0,20;a;0,5;20;1E+02;\r\n\r\n0,2;b;0,5;30;INF;\r\n0,5;a;0,5;20;200;\r\n",
        "max,min,weight,input,loss\n200,20,0.5,a,0.5\n100,20,0.5,a,0.2\ninf,30,0.5,b,0.2\n",
    ] {
        assert_output_contains(&run_compare(saved, DELAYS, &[]), 0, &["9 exact values", "no differences"]);
    }
    assert_eq!(run_compare("min,max\n0.027777777777777776,1\n", "min,max\n0.0277777777777778,1\n", &[]).status, 0);
    assert_eq!(run_compare("min,max\n9007199254740992,1\n", "min,max\n9007199254740993,1\n", &[]).status, 1);
    let deadlocks = ["deadlock,time,detail\ntrue,1,a\ntrue,2,-b\n", "deadlock,time,detail\nTRUE,2,'-b\nTRUE,1,a\n"];
    assert_eq!(run_compare(deadlocks[0], deadlocks[1], &[]).status, 0);
}

#[test]
fn changed_cell_reports_old_and_new_value() {
    let run = run_compare(DELAYS, &DELAYS.replace("200", "210"), &[]);
    assert_output_contains(&run, 1, &["loss=0.5 input=a", "max", "200", "210", "higher by 10 (5%)", "1 difference."]);
}

#[test]
fn exact_values_respect_tolerance_options() {
    for (new, options, status) in [
        ("210", &["--tolerance", "10"][..], 0),
        ("210", &["--tolerance", "9.9"], 1),
        ("210", &["--tolerance", "5%"], 0),
        ("211", &["--margin", "5%"], 1),
        ("190", &["--worse", "higher"], 0),
        ("190", &["--worse", "lower"], 1),
        ("inf", &["--worse", "higher", "--margin", "500%"], 1),
        ("", &["--worse", "higher"], 1),
    ] {
        assert_eq!(run_compare(DELAYS, &DELAYS.replace("200", new), options).status, status, "{new} {options:?}");
    }
    assert_eq!(run_compare(DELAYS, &DELAYS.replace("inf", "9"), &["--tolerance", "50%"]).status, 1);
}

#[test]
fn proof_rows_match_by_property() {
    let table = |rows: &str| format!("fault,property,verdict,depth\n{rows}");
    let directory = TestDirectory::with_files(&[
        ("old.csv", &table("0,safe,proved,1\n1,live,proved,2\n")),
        ("new.csv", &table("1,live,proved,3\n0,safe,proved,2\n")),
    ]);
    assert_eq!(directory.run(&["compare", "old.csv", "new.csv", "--tolerance", "1"]).status, 0);
    assert!(directory.run(&["compare", "old.csv", "new.csv"]).stdout.contains("fault=1 property=live"));
}

#[test]
fn missing_row_column_or_file_is_a_difference() {
    let fewer_rows = DELAYS.replace("0.2,b,0.5,30,inf\n", "");
    assert_output_contains(
        &run_compare(DELAYS, &fewer_rows, &[]),
        1,
        &["loss=0.2 input=b", "the row is missing from the new results"],
    );
    assert_output_contains(
        &run_compare("min,max\n1,2\n", "min,max,coverage\n1,2,complete\n", &[]),
        1,
        &["coverage", "missing from the old"],
    );
    let directory = TestDirectory::with_files(&[
        ("a/x/t.csv", DELAYS),
        ("a/x/u.csv", DELAYS),
        ("b/x/t.csv", DELAYS),
        ("b/report.html", ""),
    ]);
    assert_output_contains(
        &directory.run(&["compare", "a", "b"]),
        1,
        &["x/u.csv", "the file is missing from the new", "1 difference."],
    );
}

#[test]
fn witness_files_are_ignored_in_non_strict_comparison() {
    let witness = "input,of,step,time,label,state\n,max,0,0,,s\n";
    let directory = TestDirectory::with_files(&[
        ("a/t.witness.csv", witness),
        ("b/t.witness.csv", &witness.replace(",s\n", ",r\n")),
    ]);
    assert_eq!(directory.run(&["compare", "a", "b"]).status, 1);
    assert_eq!(directory.run(&["compare", "a", "b", "--worse", "higher"]).status, 0);
}

#[test]
fn estimate_differs_only_if_statistically_significant() {
    // The difference has a standard error of 1.41, so the significance threshold is 2.77.
    let old = format_mean_row("m", 100.0, 1.0);
    assert_eq!(
        [102.7, 102.9, 97.1].map(|new| compare_estimates(&old, &format_mean_row("m", new, 1.0), &[])),
        [0, 1, 1]
    );
    assert_eq!(compare_estimates(&old, &format_mean_row("m", 90.0, 1.0), &["--worse", "higher"]), 0);
    assert_eq!(compare_estimates(&old, &format_mean_row("m", 105.0, 1.0), &["--tolerance", "3"]), 0);
    // With 20 tests, the Bonferroni threshold is 3.02 standard errors, or 4.28.
    let others: String = (1..20).map(|index| format_mean_row(&format!("m{index}"), 5.0, 1.0)).collect();
    let among = |value| format_mean_row("m", value, 1.0) + &others;
    assert_eq!([104.2, 104.4].map(|new| compare_estimates(&among(100.0), &among(new), &[])), [0, 1]);
}

#[test]
fn margin_requires_proof_of_non_inferiority() {
    let gate = |new, error| {
        compare_estimates(
            &format_mean_row("m", 100.0, error),
            &format_mean_row("m", new, error),
            &["--margin", "5%", "--worse", "higher"],
        )
    };
    assert_eq!(
        [gate(102.0, 0.5), gate(50.0, 4.0), gate(100.0, 4.0), gate(100.1, 4.0), gate(105.0, 0.5), gate(107.0, 0.5)],
        [0, 0, 0, 3, 3, 1]
    );
}

#[test]
fn a_wide_new_interval_is_undecided() {
    // The old interval is 3.92 wide, so a change of 11.76 must be excluded. An error of 5 reaches 10, and one of 7, 13.9.
    let old = format_mean_row("m", 100.0, 1.0);
    assert_eq!([5.0, 7.0].map(|error| compare_estimates(&old, &format_mean_row("m", 100.0, error), &[])), [0, 3]);
    assert_eq!(compare_estimates(&old, &format_mean_row("m", 100.0, 7.0), &["--tolerance", "3"]), 0);
    assert_eq!(compare_estimates(&old, &format_mean_row("m", 80.0, 7.0), &["--worse", "higher"]), 0);
    assert_eq!(compare_estimates(&old, "m,100,99,inf,10000,order-statistics,0.95,,10000,0\n", &[]), 3);
}

#[test]
fn key_cells_are_compared_as_text() {
    for (old, new) in [("1", "01"), ("1000", "1e3"), ("1.1", "1.10"), ("true", "TRUE"), ("inf", "Infinity")] {
        let format_table = |names: [&str; 2]| format!("task,bound\n{},1\n{},2\n", names[0], names[1]);
        assert_output_contains(
            &run_compare(&format_table([old, "x"]), &format_table([new, "x"]), &[]),
            1,
            &["the row is missing"],
        );
        assert_output_contains(
            &run_compare(&format_table([old, new]), &format_table([new, old]), &[]),
            1,
            &["higher by 1"],
        );
    }
    let swapped = ["version,min,max\n1.1,1,1\n1.10,2,2\n", "version,min,max\n1.10,1,1\n1.1,2,2\n"];
    assert_output_contains(&run_compare(swapped[0], swapped[1], &[]), 1, &["version=1.10"]);
    let swept_weights = ["weight,min,max\n1,5,5\n", "weight,min,max\n2,5,5\n"];
    assert_output_contains(&run_compare(swept_weights[0], swept_weights[1], &["--tolerance", "9"]), 1, &["weight=2"]);
}

#[test]
fn undecided_cells_never_pass() {
    for table in [
        "n,deadlock,time,detail,coverage\n1,true,0,stuck,complete\n2,unknown,,a limit was reached,partial\n",
        "property,verdict,holds,depth,arithmetic,detail\nsafe,unknown,,51,,\n",
        "elements,arcs,cycles,confirmed,refuted,undecided\n8,10,6,0,5,1\n",
    ] {
        assert_output_contains(&run_compare(table, table, &[]), 3, &["the new result is undecided"]);
    }
}

#[test]
fn a_removed_deadlock_is_no_regression() {
    let tables = ["deadlock,time,detail\ntrue,4,a waits for b\n", "deadlock,time,detail\nfalse,,\n"];
    assert_eq!(run_compare(tables[0], tables[1], &["--worse", "higher"]).status, 0);
    assert_eq!(run_compare(tables[1], tables[0], &["--worse", "higher"]).status, 1);
    assert_eq!(run_compare(tables[0], tables[1], &["--tolerance", "9"]).status, 1);
}

#[test]
fn rare_events_use_binomial_intervals() {
    let hits = |count: u32| format!("p,{},0,1,1000,clopper-pearson,0.95,0,1000,0\n", f64::from(count) / 1000.0);
    assert_eq!([3, 12].map(|count| compare_estimates(&hits(0), &hits(count), &[])), [0, 1]);
}

#[test]
fn censored_and_single_runs_do_not_mask_changes() {
    let censored_row =
        |low: f64, count: u32| format!("m,,{low},inf,10000,student-t (approximate),0.95,1,10000,{count}\n");
    assert_eq!(
        [(101.0, 520), (110.0, 500), (100.0, 900)].map(|(low, count)| compare_estimates(
            &censored_row(100.0, 500),
            &censored_row(low, count),
            &[]
        )),
        [0, 1, 1]
    );
    assert_eq!(compare_estimates(&format_mean_row("m", 100.0, 1.0), &censored_row(98.0, 1), &["--worse", "higher"]), 1);
    let single = |value: u32| format!("m,{value},-inf,inf,1,student-t (approximate),0.95,,1,0\n");
    assert_eq!([5, 500].map(|value| compare_estimates(&single(5), &single(value), &[])), [0, 3]);
}

#[test]
fn invalid_input_reports_error() {
    let invalid = format!("{ESTIMATES}m,lots,1,2,10,x,0.95,1,10,0\n");
    assert_output_contains(
        &run_compare(&invalid, &invalid, &[]),
        2,
        &["`lots` is not a valid `estimate`", "old.csv:2"],
    );
    let directory = TestDirectory::with_files(&[("a/t.txt", ""), ("b/t.txt", ""), ("t.csv", DELAYS)]);
    assert_output_contains(&directory.run(&["compare", "a", "b"]), 2, &["neither a nor b holds a CSV file"]);
    assert_output_contains(&directory.run(&["compare", "a", "t.csv"]), 2, &["a is a directory, but t.csv is a file"]);
    assert_output_contains(&directory.run(&["compare", "a", "gone"]), 2, &["cannot read gone"]);
}

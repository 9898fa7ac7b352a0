//! The regression gate on real runs. `format1/results` was written by version 0.1.0 and must never be regenerated.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::Path;

use common::{TestDirectory, resolve_project_path};
use tickwright_core::descriptor::{AnalysisKind, Column, TableSchema};
use tickwright_core::table::Verdict;
use tickwright_report::compare::{Options, compare_paths};

const OPTION_SETS: [&str; 6] =
    ["", "--margin 5%", "--margin 0", "--tolerance 1", "--worse higher", "--worse lower --margin 0.1"];

fn copy_tree(source: &Path, directory: &TestDirectory, prefix: &str) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let name = format!("{prefix}{}", entry.file_name().display());
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), directory, &format!("{name}/")),
            false => directory.write(&name, fs::read(entry.path()).unwrap()),
        }
    }
}

fn copy_fixtures(name: &str) -> TestDirectory {
    let directory = TestDirectory::with_files(&[]);
    copy_tree(Path::new(&resolve_project_path(&format!("tests/gate/{name}"))), &directory, "");
    directory
}

#[track_caller]
fn assert_status(directory: &TestDirectory, command: &str, expected: i32) {
    let run = directory.run(&command.split_whitespace().collect::<Vec<_>>());
    assert_eq!(run.status, expected, "{command}\n{}{}", run.stdout, run.stderr);
}

#[test]
fn identical_results_pass_under_every_option() {
    let directory = copy_fixtures("cases");
    assert_status(&directory, "run mm1.toml --out out", 0);
    for options in OPTION_SETS {
        assert_status(&directory, &format!("compare out out {options}"), 0);
    }
    assert_status(&directory, "run mm1.toml --out out --check --margin 0", 0);
}

#[test]
fn undecided_results_never_pass() {
    let directory = copy_fixtures("cases");
    assert_status(&directory, "run big.toml --out out --max-states 100", 3);
    assert_status(&directory, "run big.toml --out out --max-states 100 --check", 3);
    for options in OPTION_SETS {
        assert_status(&directory, &format!("compare out out {options}"), 3);
    }
}

#[test]
fn truncated_estimates_never_pass() {
    let directory = copy_fixtures("format1");
    let run = "run protocol.toml --out out --set sampled.max_steps=1";
    assert_status(&directory, run, 3);
    assert_status(&directory, &format!("{run} --check"), 3);
    assert_status(&directory, "compare out out", 3);
    assert_status(&directory, "compare out/sampled.csv out/sampled.csv", 3);
    assert_status(&directory, "compare out/exact.csv out/exact.csv", 0);
}

#[test]
fn a_change_that_widens_its_interval_does_not_pass() {
    let directory = copy_fixtures("cases");
    assert_status(&directory, "run h.toml --out out", 0);
    assert_status(&directory, "run h.toml --out out --check", 0);
    for options in ["", "--worse higher", "--tolerance 5%", "--margin 5%"] {
        let command = format!("run h.toml --out out --check --set stall=1000000 {options}");
        let run = directory.run(&command.split_whitespace().collect::<Vec<_>>());
        assert!(matches!(run.status, 1 | 3), "{command}\n{}{}", run.stdout, run.stderr);
    }
}

#[test]
fn a_faster_task_is_no_regression() {
    // With a cost of 9, task `a` overloads the processor: `b` has no bound, no slack, and misses its deadlines.
    for slow_cost in [2, 9] {
        let format_tasks = |cost| format!("name,wcet,period\na,{cost},10\nb,3,20\n");
        let directory =
            TestDirectory::with_files(&[("slow.csv", &format_tasks(slow_cost)), ("fast.csv", &format_tasks(1))]);
        assert_status(&directory, "run slow.csv --out slow", i32::from(slow_cost == 9));
        assert_status(&directory, "run fast.csv --out fast", 0);
        for direction in ["higher", "lower"] {
            assert_status(&directory, &format!("compare slow fast --worse {direction} --margin 5%"), 0);
            assert_status(&directory, &format!("compare fast slow --worse {direction} --margin 5%"), 1);
        }
        assert_status(&directory, "compare slow fast", 1);
    }
}

#[test]
fn a_measure_declares_its_own_direction() {
    let directory = copy_fixtures("format1");
    let write_scenario = |worse: &str| {
        let measure = format!("{{ reaches = '[finish]', within = 50, worse = '{worse}' }}");
        let analysis = format!("[[analysis]]\nkind = 'estimate'\nruns = 500\nmeasures.on_time = {measure}");
        directory.write("s.toml", format!("model = 'stop-and-wait.rtmaude'\ninitial = '{{send}}'\n{analysis}"));
    };
    write_scenario("lower");
    assert_status(&directory, "run s.toml --out reliable --set loss=0.1", 0);
    assert_status(&directory, "run s.toml --out lossy --set loss=0.6", 0);
    assert_status(&directory, "compare lossy reliable --worse higher", 0);
    assert_status(&directory, "compare reliable lossy --worse higher", 1);
    write_scenario("down");
    assert_status(&directory, "run s.toml", 2);
}

#[test]
fn format_1_directories_pass_unless_a_value_differs() {
    let directory = copy_fixtures("format1");
    assert_status(&directory, "run tasks.csv --check", 0);
    assert_status(&directory, "run protocol.toml --check", 0);
    assert_status(&directory, "run protocol.toml --out fresh", 0);
    assert_status(&directory, "compare results/protocol fresh", 0);
    let response = directory.read("results/tasks/response.csv");
    directory.write("results/tasks/response.csv", response.replace("b,20,0,5,", "b,20,0,4,"));
    assert_status(&directory, "run tasks.csv --check", 1);
    fs::remove_file(directory.path("results/protocol/latency.witness.csv")).unwrap();
    assert_status(&directory, "run protocol.toml --check", 1);
}

#[test]
fn later_columns_and_side_tables_are_no_difference_in_format_1_only() {
    const EXTENDED_KIND: AnalysisKind = AnalysisKind {
        table: TableSchema::main(&[&[Column::text("task").key(), Column::cost("bound"), Column::cost("later")]]),
        side_tables: &[TableSchema::side("later", &[&[Column::text("task").key()]])],
        ..AnalysisKind::new("response")
    };
    let directory = copy_fixtures("format1");
    assert_status(&directory, "run tasks.csv --out current", 0);
    let stored = directory.read("results/tasks/response.csv");
    let add_column = |format_line: fn(&str, &str) -> String, name: &str| {
        let lines =
            stored.lines().enumerate().map(|(index, line)| format_line(line, if index == 0 { name } else { "1" }));
        lines.collect::<String>()
    };
    let compare_with = |old: &str, new_table: &str| {
        copy_tree(&directory.path("results/tasks"), &directory, "new/");
        directory.write("new/response.csv", new_table);
        directory.write("new/response.later.csv", "task\na\n");
        let comparison =
            compare_paths(&directory.path(old), &directory.path("new"), &Options::default(), &[&EXTENDED_KIND]);
        comparison.unwrap().verdict
    };
    let extended = add_column(|line, cell| format!("{line},{cell}\n"), "later");
    assert_eq!(compare_with("results/tasks", &extended), Verdict::Passed);
    assert_eq!(compare_with("current", &extended), Verdict::Violated);
    let swept = add_column(|line, cell| format!("{cell},{line}\n"), "cores");
    assert_eq!(compare_with("results/tasks", &swept), Verdict::Violated);
}

#[test]
fn check_ignores_files_that_the_scenario_does_not_own() {
    let directory = copy_fixtures("format1");
    assert_status(&directory, "run tasks.csv --out out", 0);
    assert_status(&directory, "run protocol.toml --out out", 0);
    directory.write("out/notes.csv", "a,b\n1,2\n");
    assert_status(&directory, "run tasks.csv --out out --check", 0);
}

#[test]
fn a_proof_in_floats_confirms_a_format_1_proof_over_the_reals() {
    let format_table =
        |arithmetic| format!("property,verdict,holds,depth,arithmetic,detail\np,proved,true,3,{arithmetic},\n");
    let (reals, floats) = (format_table("reals"), format_table("floats"));
    let directory = TestDirectory::with_files(&[("reals/proof.csv", &reals), ("floats/proof.csv", &floats)]);
    assert_status(&directory, "compare reals floats", 0);
    assert_status(&directory, "compare floats reals", 1);
}

//! Simulink, Stateflow and SAL, through the command line. Expected values are worked out from the blocks' equations and
//! Stateflow's rules of execution. The tests of `prove` need z3 on the PATH.

mod blocks;
mod charts;
#[path = "../common/mod.rs"]
mod common;
mod defaults;
mod files;
mod floats;
mod mdl_builder;
mod proofs;
mod sal;
mod statecharts;
mod suites;

use common::{CommandOutput, TestDirectory};

/// The cells of a column of a result file.
fn read_column(directory: &TestDirectory, analysis: &str, header: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path(directory.path(&format!("out/{analysis}.csv"))).unwrap();
    let index = reader.headers().unwrap().iter().position(|it| it == header).unwrap_or_else(|| panic!("no `{header}`"));
    reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
}

/// Runs a scenario of the named model file. `keys` is the rest of the scenario.
fn run_model(file: &str, model: &str, keys: &str) -> (TestDirectory, CommandOutput) {
    let directory = TestDirectory::with_files(&[(file, model)]);
    let run = run_in_directory(&directory, file, keys);
    (directory, run)
}

fn run_in_directory(directory: &TestDirectory, file: &str, keys: &str) -> CommandOutput {
    directory.write("s.toml", format!("model = '{file}'\n{keys}"));
    directory.run(&["run", "s.toml", "--out", "out"])
}

const REPLAY: &str = "[[analysis]]\nkind = 'replay'\nsuite = 'suite.csv'\n";

/// Checks that a model passes a suite, in which a space ends a row, and that its SAL form passes it too.
#[track_caller]
fn assert_suite_passes(model: &str, suite: &str) {
    let directory = TestDirectory::with_files(&[("m.mdl", model), ("suite.csv", &suite.replace(' ', "\n"))]);
    for (file, more) in [("m.mdl", "[[analysis]]\nkind = 'sal'"), ("m.sal", "")] {
        let run = run_in_directory(&directory, file, &format!("{REPLAY}{more}"));
        assert!(run.status == 0 && run.stdout.contains("values were met"), "{file}\n{}{}", run.stdout, run.stderr);
        if file == "m.mdl" {
            directory.write("m.sal", directory.read("out/sal.sal"));
        }
    }
}

#[track_caller]
fn assert_rejected(file: &str, model: &str, fragments: &[&str]) {
    assert_failure(file, model, 2, fragments);
}

/// Checks the exit status of a model's default analyses, and that the error message contains all `words`.
#[track_caller]
fn assert_failure(file: &str, model: &str, expected_status: i32, fragments: &[&str]) {
    let (_, run) = run_model(file, model, "");
    assert!(
        run.status == expected_status && fragments.iter().all(|word| run.stderr.contains(word)),
        "{}: {}",
        run.status,
        run.stderr
    );
}

//! Scenario files and the command line, on a model whose answers are plain arithmetic.

#[path = "../common/mod.rs"]
mod common;
mod descriptors;
mod inputs;
mod keys;
mod manifest;
mod output;
mod report;
mod summaries;

use common::{CommandOutput, TestDirectory};

/// `wait(N)` ends after `N * scale + extra`.
const MODEL: &str = r#"
tmod WAIT is
  protecting NAT-TIME-DOMAIN .
  protecting STRING .
  op wait : Nat -> System [ctor] .
  op say : String -> System [ctor] .
  op count : Nat -> System [ctor] .
  op done : -> System [ctor] .
  ops scale extra : -> Nat .
  eq scale = 1 .
  eq extra = 0 .
  var N : Nat .
  rl [go] : {wait(N)} => {done} in time N * scale + extra .
  rl [say] : {say(S:String)} => {done} in time 1 .
  rl [count] : {count(N)} => {count(N + 1)} in time 1 .
endtm
"#;

/// Creates a directory whose `s.toml` has the top-level lines `top`, and a `delay` named `d` with the extra `keys`.
fn create_scenario(top: &str, keys: &str) -> TestDirectory {
    let text =
        format!("model = 'wait.rtmaude'\n{top}\n[[analysis]]\nname = 'd'\nkind = 'delay'\nto = '{{done}}'\n{keys}");
    TestDirectory::with_files(&[("wait.rtmaude", MODEL), ("s.toml", &text)])
}

fn run_scenario(directory: &TestDirectory, options: &[&str]) -> CommandOutput {
    directory.run(&[&["run", "s.toml"], options].concat())
}

/// The first columns of the table of `d`, after a run that must succeed.
fn run_and_read_table(directory: &TestDirectory, options: &[&str], columns: usize) -> Vec<String> {
    let run = run_scenario(directory, options);
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    let text = directory.read("results/s/d.csv");
    text.lines().map(|line| line.split(',').take(columns).collect::<Vec<_>>().join(",")).collect()
}

#[track_caller]
fn assert_rejected(run: CommandOutput, parts: &[&str]) {
    assert_eq!(run.status, 2, "{}{}", run.stdout, run.stderr);
    parts.iter().for_each(|part| assert!(run.stderr.contains(part), "no {part:?} in\n{}", run.stderr));
}

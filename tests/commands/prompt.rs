//! The prompt, fed through a pipe.

use std::fs::File;
use std::process::Command;

use super::common::{CommandOutput, TestDirectory};
use super::{assert_fails, extract_results};

fn run_repl(files: &[(&str, &str)], input: &str) -> CommandOutput {
    let directory = TestDirectory::with_files(files);
    directory.write("input", input);
    let output = Command::new(env!("CARGO_BIN_EXE_tickwright"))
        .arg("repl")
        .args(files.first().map(|(name, _)| directory.path(name)))
        .stdin(File::open(directory.path("input")).unwrap())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[test]
fn units_and_commands_may_span_lines() {
    let run =
        run_repl(&[], "fmod A is pr NAT .\n op a : -> Nat .\n eq a = 4 .\nendfm\nred a\n + 1 .\nred b .\nred a .\n");
    assert_eq!(extract_results(&run), ["NzNat: 5", "NzNat: 4"]);
    assert_fails(&run, 2, &["red b ."]);
}

#[test]
fn walk_steps_through_theory() {
    let model = "tmod COIN is pr NAT-TIME-DOMAIN . pr SAMPLING . op up : -> System . op down : Bool -> System .
      rl [fall] : {up} => {down(bernoulli(0.25))} in time 2 . endtm";
    let run = run_repl(&[("coin.rtmaude", model)], "walk {up} .\n1.1\npath\nback\n7\nquit\nred 1 + 1 .\n");
    for line in ["[fall] with probability 0.25 in time 2 -> {down(true)}", "step 1, time 2 [fall]: {down(", "  no step"]
    {
        assert!(run.stdout.contains(line), "{}", run.stdout);
    }
    assert_eq!(run.stdout.matches("step 0, time 0: {up}").count(), 2);
    assert_eq!(extract_results(&run), ["NzNat: 2"]);
    assert_fails(&run, 2, &["there is no step 7"]);
}

#[test]
fn repl_starts_walk_for_non_maude_model() {
    let run = run_repl(&[("door.aut", "des (0, 2, 2)\n(0, \"open\", 1)\n(1, \"close\", 0)\n")], "1\n1\nback 2\n");
    let labels: Vec<&str> = run
        .stdout
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1).filter(|word| word.starts_with('[')))
        .collect();
    assert_eq!(labels, ["[open]", "[close]", "[open]", "[open]"], "{}", run.stderr);
}

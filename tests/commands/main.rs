//! Maude's commands, files and prompt. Each `.maude` file here must print its `.expected` file, which Maude wrote.

#[path = "../common/mod.rs"]
mod common;
mod language;
mod prompt;
mod reflection;
mod scenarios;
mod strategies;
mod timed;

use common::{CommandOutput, TestDirectory, resolve_project_path};

fn run_maude(text: &str) -> CommandOutput {
    TestDirectory::with_files(&[("main.maude", text)]).run(&["run", "main.maude"])
}

/// Drops what differs from Maude by design: times, and the number of rewrites.
fn strip_rewrite_counts(output: &str) -> Vec<&str> {
    let kept = output.lines().filter(|line| !line.starts_with("rewrites:"));
    kept.map(|line| line.split("  rewrites:").next().unwrap_or(line)).collect()
}

fn sort_tokens(line: &str) -> Vec<&str> {
    let mut words: Vec<&str> = line.split([' ', '(', ')', '{', '}', ',']).filter(|word| !word.is_empty()).collect();
    words.sort_unstable();
    words
}

fn extract_results(run: &CommandOutput) -> Vec<&str> {
    run.stdout.lines().filter_map(|line| line.strip_prefix("result ")).collect()
}

#[track_caller]
fn assert_fails(run: &CommandOutput, status: i32, parts: &[&str]) {
    assert_eq!(run.status, status, "{}", run.stderr);
    assert!(parts.iter().all(|part| run.stderr.contains(part)), "{}", run.stderr);
}

#[test]
fn transcripts_match_maude() {
    let files = std::fs::read_dir(resolve_project_path("tests/commands")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|extension| extension == "maude")).collect();
    assert!(!files.is_empty());
    for file in files {
        let run = TestDirectory::with_files(&[]).run(&["run", file.to_str().unwrap()]);
        let expected = std::fs::read_to_string(file.with_extension("expected")).unwrap();
        assert_eq!(run.status, 0, "{}", run.stderr);
        let (ours, theirs) = (strip_rewrite_counts(&run.stdout), strip_rewrite_counts(&expected));
        for (ours, theirs) in ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs) {
            // Maude's echo of a command keeps the grouping of associative operators, and so sorts within groups.
            let is_echo = theirs.contains(" in ") && theirs.ends_with(" .") && sort_tokens(ours) == sort_tokens(theirs);
            // Maude wraps long lines, possibly at positions without a space.
            let was_wrapped = theirs.len() > 70 && ours.replace(' ', "") == theirs.replace(' ', "");
            assert!(is_echo || was_wrapped, "{}\n ours: {ours}\nMaude: {theirs}", file.display());
        }
        assert_eq!(ours.len(), theirs.len(), "{}", file.display());
    }
}

#[test]
fn load_paths_are_relative_to_loading_file() {
    let directory = TestDirectory::with_files(&[
        ("main.maude", "load real-time-maude\nload full-maude.maude\nload lib/a\nsload lib/b\nred a + b .\n"),
        ("lib/a.maude", "sload b\nfmod A is pr B . op a : -> Nat . eq a = 1 . endfm\n"),
        ("lib/b.maude", "fmod B is pr NAT . op b : -> Nat . eq b = 2 . endfm\nred b .\n"),
    ]);
    let run = directory.run(&["run", "main.maude"]);
    assert_eq!((extract_results(&run), run.status), (vec!["NzNat: 2", "NzNat: 3"], 0), "{}", run.stderr);
}

/// The results are Maude 3.5.1's.
#[test]
fn file_that_is_loaded_again_follows_its_imports() {
    let main = "load user\nred total .\nload user\nred total .
        fmod BASE is pr NAT . op size : -> Nat . eq size = 5 . endfm\nred in USER : total .
        load user\nred total .
        fmod USER is pr BASE . op total : -> Nat . eq total = 7 . endfm\nred total .
        load user\nred total .
        fmod EXTRA is op extra : -> Bool . eq extra = true . endfm\nset include EXTRA on .
        load user\nred in BASE : extra .";
    let directory = TestDirectory::with_files(&[
        ("main.maude", main),
        ("base.maude", "fmod BASE is pr NAT . op size : -> Nat . eq size = 1 . endfm\n"),
        ("user.maude", "load base\nfmod USER is pr BASE . op total : -> Nat . eq total = size + 1 . endfm\n"),
    ]);
    let run = directory.run(&["run", "main.maude"]);
    let expected = ["NzNat: 2", "NzNat: 2", "NzNat: 6", "NzNat: 2", "NzNat: 7", "NzNat: 2", "Bool: true"];
    assert_eq!((extract_results(&run), run.status), (expected.to_vec(), 0), "{}", run.stderr);
}

#[test]
fn file_that_is_loaded_again_repeats_its_diagnostics() {
    let library = "fmod WARNED is sort S . op a : -> S . eq a = a [owise] . mb a : S [owise] . endfm
        fmod INVALID is sort S . op a : -> S . eq a = missing . endfm";
    let directory = TestDirectory::with_files(&[("main.maude", "load lib\nload lib\n"), ("lib.maude", library)]);
    for options in [&[][..], &["--keep-going"]] {
        let run = directory.run(&[&["run", "main.maude"], options].concat());
        let counts = ["warning: ", "error: "].map(|prefix| run.stderr.matches(prefix).count());
        assert_eq!((counts, run.status), ([2, 2], 2), "{}", run.stderr);
    }
}

#[test]
fn invalid_loads_report_errors() {
    assert_fails(&run_maude("load main\n"), 2, &["main.maude is loaded from within itself", "sload"]);
    assert_fails(&run_maude("load nowhere\n"), 2, &["cannot find nowhere", "main.maude:1"]);
    assert_fails(&run_maude("load linear\n"), 2, &["Diophantine solver"]);
}

#[test]
fn modules_that_import_refused_features_load_and_rewrite() {
    let model = "load file\nload process\nload time\nload metaInterpreter
      mod IO is including STD-STREAM + FILE + DIRECTORY + PROCESS + TIME + META-INTERPRETER + LOOP-MODE .
        op me : -> Oid . rl wrote(me, stdout) => startTimer(timer(0), me, oneShot, 2 ms) . endm
      rew wrote(me, stdout) .
      erew <> write(stdout, me, \"text\") .
      load smt
      red in REAL-INTEGER : toReal(X:Integer) < Y:Real .
      red in INTEGER : X:Integer < 1 .
      check in INTEGER : X:Integer < X:Integer .";
    let run = run_maude(model);
    assert!(run.stdout.contains("result Msg: startTimer(timer(0), me, oneShot, 2000000)\n"), "{}", run.stderr);
    assert!(run.stdout.contains("result Boolean: toReal(X:Integer) < Y:Real\n"), "{}", run.stderr);
    assert_fails(&run, 2, &["external objects", "numerals of the SMT sorts", "SMT is not supported"]);
    assert_eq!(run.stderr.matches("error: ").count(), 3, "{}", run.stderr);
}

#[test]
fn unsupported_commands_fail_and_execution_continues() {
    let run =
        run_maude("unify X:Nat =? 0 .\nsreduce 0 .\nerew 0 .\nget variants 0 .\nreduse 1 .\nred 1 + 1 .\nq\nred 3 .");
    let causes = ["unification", "compiled reduction", "external objects", "variants", "main.maude:3", "`reduce`?"];
    assert_fails(&run, 2, &causes);
    assert_eq!(extract_results(&run), ["NzNat: 2"]);
}

#[test]
fn commands_with_unmet_preconditions_fail() {
    assert_fails(&run_maude("continue ."), 2, &["no command to continue"]);
    assert_fails(&run_maude("show path 0 ."), 2, &["there has been no search"]);
    assert_fails(&run_maude("search 0 =>* N:Nat .\nshow path 5 ."), 2, &["found no state 5"]);
    assert_fails(&run_maude("set colour on ."), 2, &["unknown option `colour`"]);
    assert_fails(&run_maude("trew 0 in time < 1 ."), 2, &["CONVERSION is not a timed module"]);
}

#[test]
fn oversized_results_stay_unevaluated() {
    let run = run_maude("red 2 ^ (10 ^ 12) .\nred 1 << (10 ^ 12) .");
    assert_eq!(extract_results(&run), ["NzNat: 2 ^ 1000000000000", "Nat: 1 << 1000000000000"]);
}

const COUNTDOWN: &str = "mod DOWN is pr NAT . sort S . op c : Nat -> S . op half : Nat -> Nat . var N : Nat .
    eq [halve] : half(N) = N quo 2 . rl [down] : c(s N) => c(half(N)) . endm\n";

#[test]
fn trace_prints_statements_with_substitutions() {
    let traced = run_maude(&format!("{COUNTDOWN}set trace on . set trace eq off . rew [1] c(9) ."));
    let step = "*********** rule\nrl [down] : c(s N) => c(half(N)) .\nN --> 8\nc(9)\n--->\nc(half(8))\n";
    assert!(traced.stdout.contains(step) && !traced.stdout.contains("equation"), "{}", traced.stdout);

    let selected =
        run_maude(&format!("{COUNTDOWN}set trace on . set trace select on . trace select halve . rew c(9) ."));
    let count = |header| selected.stdout.matches(header).count();
    assert_eq!((count("* equation"), count("* rule")), (3, 0), "{}", selected.stdout);
}

#[test]
fn profile_counts_each_statement() {
    // 9 falls to 4, 1 and 0.
    let run = run_maude(&format!("{COUNTDOWN}set profile on . rew c(9) .\nshow profile ."));
    for statement in ["=> c(half(N)) .", "= N quo 2 ."] {
        assert!(run.stdout.contains(&format!("{statement}\nrewrites: 3 (50.0%)\ttime: ")), "{}", run.stdout);
    }
}

#[test]
fn state_limit_is_not_reported_as_no_solution() {
    let directory = TestDirectory::with_files(&[(
        "up.maude",
        "mod UP is pr NAT . op c : Nat -> Bool . rl c(N:Nat) => c(s N:Nat) . endm\nsearch c(0) =>! B:Bool .",
    )]);
    let run = directory.run(&["run", "up.maude", "--max-states", "100"]);
    assert_fails(&run, 3, &["100"]);
    assert!(!run.stdout.contains("No solution"));
}

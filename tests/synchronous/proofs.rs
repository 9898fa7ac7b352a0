use std::process::Command;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::common::{TestDirectory, resolve_project_path};
use crate::mdl_builder::{build_chart_model, build_model, build_single_block_model, build_system};
use crate::{read_column, run_in_directory, run_model};

#[track_caller]
pub(crate) fn run_prove(file: &str, model: &str, signals: &str, keys: &str) -> (TestDirectory, Vec<String>) {
    let (directory, run) =
        run_model(file, model, &format!("[signals]\n{signals}\n[[analysis]]\nkind = 'prove'\n{keys}"));
    assert!(run.status != 2, "{}", run.stderr);
    let verdicts = read_column(&directory, "prove", "verdict");
    let worst = [("refuted", 1), ("unknown", 3)].into_iter().find(|(word, _)| verdicts.iter().any(|it| it == word));
    assert_eq!(run.status, worst.map_or(0, |(_, status)| status));
    (directory, verdicts)
}

#[test]
fn proof_uses_input_ranges_and_reports_real_arithmetic() {
    let filter = build_single_block_model("DiscreteTransferFcn Numerator=0.5 & Denominator=[1 -0.5]", &["double"]);
    let (directory, verdicts) =
        run_prove("m.mdl", &filter, "a = { range = [-1, 1] }", "always = 'abs(y) <= 1'\narithmetic = 'reals'");
    assert_eq!([verdicts, read_column(&directory, "prove", "arithmetic")], [["proved"], ["reals"]]);
    assert_eq!(run_prove("m.mdl", &filter, "", "always = 'abs(y) <= 1'").1, ["refuted"]);
    assert_eq!(
        run_prove("m.mdl", &filter, "", "always = 'y >= 0'\nassume = 'a >= 0'\narithmetic = 'reals'").1,
        ["proved"]
    );
    assert_eq!(run_prove("m.mdl", &filter, "", "always = 'y >= 0'\nassume = 'a > a'").1, ["unknown"]);
}

#[test]
fn input_change_limit_is_an_assumption() {
    let difference = build_single_block_model("Reference SourceBlock=simulink/Discrete/Difference", &["int16"]);
    let keys = "always = 'abs(a - prev(a)) <= 2 or prev(a) = 0'";
    assert_eq!(run_prove("m.mdl", &difference, "a = { change = 2 }", keys).1, ["proved"]);
    assert_eq!(run_prove("m.mdl", &difference, "a = { change = 3 }", keys).1, ["refuted"]);
}

#[test]
fn counterexample_is_shortest_and_replays() {
    let sum = build_single_block_model("DiscreteIntegrator", &["double"]);
    let (directory, _) = run_prove("m.mdl", &sum, "a = [0, 1]", "never = 'y = 6'");
    assert_eq!(read_column(&directory, "prove", "depth"), ["7"]);
    directory.write("suite.csv", directory.read("out/prove.suite.csv"));
    assert_eq!(run_in_directory(&directory, "m.mdl", crate::REPLAY).status, 0);
    assert_eq!(read_column(&directory, "replay", "y").last().unwrap(), "6");
    assert_eq!(run_prove("m.mdl", &sum, "a = [0, 1]", "never = 'y = 6'\ndepth = 4").1, ["refuted"]);
    assert_eq!(run_prove("m.mdl", &sum, "a = [0, 1]", "never = 'y = 1e6'\ndepth = 4").1, ["unknown"]);
}

#[test]
fn spurious_counterexample_yields_unknown() {
    assert_eq!(
        run_prove(
            "m.mdl",
            &build_single_block_model("Math Operator=exp", &["double"]),
            "a = [1, 2]",
            "always = 'y > 2'"
        )
        .1,
        ["unknown"]
    );
}

#[test]
fn rounding_violation_is_refuted() {
    let tenth = build_single_block_model("Gain Gain=0.1", &["double"]);
    let (directory, verdicts) = run_prove("m.mdl", &tenth, "a = { range = [0, 9] }", "always = 'y * 10 = a'");
    assert_eq!([verdicts, read_column(&directory, "prove", "arithmetic")], [["refuted"], ["floats"]]);
    let a: f64 = read_column(&directory, "prove.suite", "a")[0].parse().unwrap();
    assert!((0.0..=9.0).contains(&a) && a * 0.1 * 10.0 != a);
    // Three tenths add up to more than 0.3.
    let sum = "module m monitored variables u : bool; controlled variables y : real; n : int; definitions
        var n initially 0 := min(n + 1, 3) var y initially 0 := if n < 3 then y + 0.1 else y fi end module";
    let (directory, verdicts) = run_prove("m.sal", sum, "", "always = 'y <= 0.3'");
    assert_eq!([verdicts, read_column(&directory, "prove", "depth")], [["refuted"], ["3"]]);
}

#[test]
fn random_testing_respects_assumptions_and_evaluates_transcendentals() {
    let tenth = build_single_block_model("Gain Gain=0.1", &["double"]);
    assert_eq!(run_prove("m.mdl", &tenth, "", "always = 'y * 10 = a'\nassume = 'a = 0 or a = 10'").1, ["proved"]);
    let sine = build_single_block_model("Trigonometry Operator=sin", &["double"]);
    assert_eq!(run_prove("m.mdl", &sine, "a = { range = [0, 3] }", "always = 'y < 0.99'").1, ["refuted"]);
    let switch = build_single_block_model("MultiPortSwitch", &["double", "double", "double"]);
    assert_eq!(run_prove("m.mdl", &switch, "", "always = 'true'\nassume = 'a = 1 or a = 2'").1, ["proved", "proved"]);
}

#[test]
fn loop_exceeding_unrolling_bound_is_not_proved() {
    let text = "data i LOCAL_DATA\njunction j\njunction k\n: * > j {i = 0;}\n: j > j [i < u]{i++;}\n: j > k {y = i;}";
    assert_eq!(
        run_prove("m.mdl", &build_chart_model("", text), "u = { range = [0, 1000] }", "always = 'y <= 1000'").1,
        ["unknown"]
    );
    assert_eq!(
        run_prove("m.mdl", &build_chart_model("", text), "u = { range = [0, 5] }", "always = 'y <= 5'").1,
        ["proved"]
    );
    let with_backtracking = build_chart_model("", &text.replace("k {y", "k [i >= u]{y"));
    assert_eq!(run_prove("m.mdl", &with_backtracking, "u = [3, 12]", "always = 'y = u'").1, ["proved"]);
}

#[test]
fn runtime_error_is_a_separate_property() {
    let switch = build_single_block_model("MultiPortSwitch", &["uint8", "boolean", "boolean"]);
    assert_eq!(run_prove("m.mdl", &switch, "", "always = 'y => b or c'").1, ["proved", "refuted"]);
    assert_eq!(run_prove("m.mdl", &switch, "a = [1, 2]", "always = 'y => b or c'").1, ["proved", "proved"]);
}

#[test]
fn proves_objectives_under_assumptions_declared_in_model() {
    let text = "Inport a\nAbs size\nReference given SourceBlock=sldvlib/Assumption & intervals=[-2 1]
        Reference wide SourceBlock=sldvlib/Proof Objective & intervals=[0 2]
        Reference narrow SourceBlock=sldvlib/Proof Objective & intervals=[0 1]\na -> given -> size -> wide\nsize -> narrow";
    let (directory, verdicts) = run_prove("m.mdl", &build_model(text, &[]), "", "");
    assert_eq!([read_column(&directory, "prove", "property"), verdicts], [["narrow", "wide"], ["refuted", "proved"]]);
}

#[test]
fn selected_subsystem_has_unconstrained_inputs() {
    let inner = build_system("Inport u\nGain g Gain=2\nOutport y\nu -> g -> y", &[]);
    let directory = TestDirectory::with_files(&[(
        "m.mdl",
        &build_model("Constant one\nSubSystem s\nOutport y\none -> s -> y", &[("s", inner)]),
    )]);
    let status = |part: &str| {
        run_in_directory(&directory, "m.mdl", &format!("{part}\n[[analysis]]\nkind = 'prove'\nalways = 'y = 2'")).status
    };
    assert_eq!(["", "subsystem = 's'", "subsystem = 't'"].map(status), [0, 1, 2]);
}

#[test]
fn documentation_example_is_proved() {
    let page = std::fs::read_to_string(resolve_project_path("docs/sal.md")).unwrap();
    assert_eq!(
        run_prove("m.sal", page.split("```").nth(1).unwrap().trim_start_matches("text"), "", "").1,
        ["proved"; 2]
    );
}

#[test]
fn guards_are_checked_in_reachable_states_only() {
    let text = |second: &str| {
        format!("state A\nstate B\njunction j\n: * > A\n: A > j [u >= 0]\n: j > B [u > 5]\n: j > A [{second}]")
    };
    let check = |second| {
        run_prove("m.mdl", &build_chart_model("", &text(second)), "", "check = ['disjointness', 'coverage']").1
    };
    assert_eq!(check("u >= 0 && u <= 5"), ["proved", "proved"]);
    assert_eq!(check("u < 6"), ["refuted", "proved"]);
    assert_eq!(check("u < 5"), ["proved", "refuted"]);
}

#[test]
fn induction_agrees_with_exhaustive_search_on_random_models() {
    let (mut rng, mut seen) = (Xoshiro256PlusPlus::seed_from_u64(8), std::collections::HashSet::new());
    for _ in 0..12 {
        let mut pick = |options: &[&'static str]| options[rng.random_range(0..options.len())];
        let mut next = || {
            let test = format!("{} {} {}", pick(&["x", "y", "u'"]), pick(&["<", "=", "!="]), pick(&["y", "1", "2"]));
            format!(
                "if {test} then ({} {} {}) mod 5 else {} fi",
                pick(&["x", "y"]),
                pick(&["+", "-", "*"]),
                pick(&["u'", "2", "x"]),
                pick(&["x", "min(y, 2)", "1"])
            )
        };
        let model = format!(
            "module m monitored variables u : int in [0, 2]; controlled variables x, y : int in [0, 4]; definitions var x := {} var y := {} end module",
            next(),
            next()
        );
        let property = format!("never = 'x = {} and y {} 2'", pick(&["1", "3", "4"]), pick(&["<", ">"]));
        let (directory, verdicts) =
            run_prove("m.sal", &model, "", &format!("{property}\n[[analysis]]\nkind = 'invariant'\n{property}"));
        let holds = read_column(&directory, "invariant", "holds") == ["true"];
        assert!(
            verdicts[0] == if holds { "proved" } else { "refuted" } || (holds && verdicts[0] == "unknown"),
            "{model}\n{property}"
        );
        seen.insert(verdicts[0].clone());
    }
    assert!(seen.contains("proved") && seen.contains("refuted"));
}

#[test]
fn bundled_scenarios_detect_injected_faults() {
    for (scenario, analysis, expected) in [
        ("cruise-control", "brake", &["proved", "refuted"][..]),
        ("gas-station", "limit", &["proved", "refuted"]),
        ("autopilot", "guarantees", &["proved", "proved", "proved", "proved", "refuted", "proved"]),
    ] {
        let directory = TestDirectory::with_files(&[]);
        assert_eq!(
            directory
                .run(&["run", &resolve_project_path(&format!("scenarios/{scenario}.toml")), "--out", "out"])
                .status,
            1
        );
        assert_eq!(read_column(&directory, analysis, "verdict"), expected, "{scenario}");
        let rows: Vec<_> = read_column(&directory, "guards", "property")
            .into_iter()
            .zip(read_column(&directory, "guards", "verdict"))
            .collect();
        for check in ["disjointness", "coverage"] {
            assert!(
                rows.iter().any(|(name, verdict)| name.starts_with(check) && verdict == "refuted"),
                "{scenario}: {check}"
            );
        }
    }
}

#[test]
fn without_z3_only_prove_fails() {
    let directory = TestDirectory::with_files(&[
        ("m.mdl", &build_single_block_model("Abs", &["double"])),
        ("s.toml", "model = 'm.mdl'\n[[analysis]]\nkind = 'prove'\nalways = 'y >= 0'"),
    ]);
    let run = |file| {
        Command::new(env!("CARGO_BIN_EXE_tickwright"))
            .args(["run", file])
            .current_dir(directory.path(""))
            .env("PATH", "")
            .output()
            .unwrap()
    };
    assert!(run("m.mdl").status.success());
    assert!(String::from_utf8(run("s.toml").stderr).unwrap().contains("pip install z3-solver"));
}

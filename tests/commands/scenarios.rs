//! Rewrite theories as the models of scenarios.

use super::assert_fails;
use super::common::{CommandOutput, TestDirectory};

const OVEN: &str = "tmod OVEN is protecting POSRAT-TIME-DOMAIN . including TIMED-MODEL-CHECKER .
  op oven : Time -> System [ctor] . ops done burnt : -> System [ctor] . op over : -> Prop [ctor] .
  op baking : -> PosRat . op trays : -> Nat . eq baking = 10 . eq trays = 1 . vars R T : Time .
  crl [tick] : {oven(T)} => {oven(T monus R)} in time R if R le T [nonexec] .
  rl [serve] : oven(0) => done [metadata \"3\"] .
  rl [burn] : oven(0) => burnt [metadata \"1\"] .
  eq {done} |= over = true . eq {burnt} |= over = true .
endtm
trew {oven(1)} in time < nonsense .";

const DELAY: &str = "kind = 'delay'\nto = ['{done}', '[burn]']";

fn run_analysis(model: &str, keys: &str, analysis: &str) -> (CommandOutput, TestDirectory) {
    let scenario =
        format!("model = 'm.rtmaude'\ninitial = '{{oven(baking)}}'\n{keys}\n[[analysis]]\nname = 'a'\n{analysis}");
    let directory = TestDirectory::with_files(&[("m.rtmaude", model), ("s.toml", &scenario)]);
    (directory.run(&["run", "s.toml", "--out", "out"]), directory)
}

fn collect_rows(model: &str, keys: &str, analysis: &str) -> Vec<String> {
    let (run, directory) = run_analysis(model, keys, analysis);
    assert_eq!(run.status, 0, "{}", run.stderr);
    directory.read("out/a.csv").lines().skip(1).map(str::to_owned).collect()
}

#[test]
fn parameters_replace_equations_exactly() {
    let actual = collect_rows(OVEN, "tick = 'max'\n[parameters]\nbaking = [0.2, '1/4', '3 * trays']", DELAY);
    let delays: Vec<&str> = actual.iter().map(|row| row.split_once(',').unwrap().1).collect();
    assert_eq!(delays, ["0.2,0.2,0.2,sampled", "0.25,0.25,0.25,sampled", "3,3,3,sampled"]);
}

#[test]
fn invalid_parameters_report_errors() {
    let run_invalid = |parameter| run_analysis(OVEN, &format!("tick = 'max'\n[parameters]\n{parameter}"), DELAY).0;
    assert_fails(&run_invalid("bakng = 1"), 2, &["unknown parameter `bakng`", "did you mean `baking`?"]);
    assert_fails(&run_invalid("trays = 1.5"), 2, &["`trays` has the sort Nat"]);
    assert_fails(&run_invalid("baking = -1"), 2, &["`baking` has the sort PosRat"]);
}

#[test]
fn nondeterministic_tick_is_symbolic_without_tick_mode() {
    assert_eq!(collect_rows(OVEN, "", DELAY), ["10,10,10,complete"]);
    let ltl = "kind = 'ltl'\nformula = '<> over'";
    assert_fails(&run_analysis(OVEN, "", ltl).0, 2, &["leaves its length open", "m.rtmaude:4"]);
    assert_eq!(collect_rows(&format!("{OVEN}\n(set tick def 4 .)"), "", DELAY), ["10,10,10,sampled"]);
}

#[test]
fn propositions_are_accepted_as_conditions() {
    assert!(collect_rows(OVEN, "tick = 'max'", "kind = 'ltl'\nformula = '<> over'")[0].starts_with("true"));
}

#[test]
fn metadata_sets_rule_weights() {
    let estimate = "kind = 'estimate'\nruns = 2000\nconfidence = 0.999\nmeasures.served = { reaches = '{done}' }";
    let row = &collect_rows(OVEN, "tick = 'max'", estimate)[0];
    let interval: Vec<f64> = row.split(',').skip(2).take(2).map(|cell| cell.parse().unwrap()).collect();
    assert!(0.6 < interval[0] && interval[0] < 0.75 && 0.75 < interval[1], "{row}");
}

#[test]
fn invalid_conditions_report_errors() {
    let run_invalid = |to| run_analysis(OVEN, "tick = 'max'", &format!("kind = 'delay'\nto = '{to}'")).0;
    assert_fails(&run_invalid("done"), 2, &["not a whole state", "braces"]);
    assert_fails(&run_invalid("[serv]"), 2, &["no rule has the label `serv`", "did you mean `serve`?"]);
    assert_fails(&run_invalid("{done} in time 3"), 2, &["the clock is not part of a state"]);
}

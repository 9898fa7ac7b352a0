//! Scenarios under a strategy, and the errors of the strategy language. Each expected value is derived from its model.

use super::common::{CommandOutput, TestDirectory};
use super::{assert_fails, run_maude};

/// Three jobs on one processor, each of which may run next.
const JOBS: &str = "tmod JOBS is protecting NAT-TIME-DOMAIN . including TIMED-MODEL-CHECKER .
  sort Jobs . op none : -> Jobs [ctor] . op job : Nat -> Jobs [ctor] .
  op __ : Jobs Jobs -> Jobs [ctor assoc comm id: none] .
  op waiting : Jobs -> System [ctor] . op finished : -> Prop [ctor] . var J : Jobs . var N : Nat .
  rl [run] : {waiting(job(N) J)} => {waiting(J)} in time N .
  eq {waiting(none)} |= finished = true .
endtm
smod POLICIES is protecting JOBS . vars N M : Nat . var J : Jobs . var G : GlobalSystem .
  strats shortest longest @ GlobalSystem . strat countdown : Nat @ GlobalSystem .
  sd shortest := matchrew G s.t. {waiting(job(N) J)} := G by G using (not(amatch job(M) s.t. M < N) ; run[N <- N]) .
  sd longest := matchrew G s.t. {waiting(job(N) J)} := G by G using (not(amatch job(M) s.t. M > N) ; run[N <- N]) .
  sd countdown(s N) := try(run[N <- s N]) ; countdown(N) .
  sd countdown(0) := idle .
endsm";

fn run_analysis(strategy: &str, analysis: &str) -> (CommandOutput, TestDirectory) {
    let initial = "{waiting(job(1) job(2) job(4))}";
    let scenario = format!(
        "model = 'm.rtmaude'\ninitial = '{initial}'\nstrategy = '{strategy}'\n[[analysis]]\nname = 'a'\n{analysis}"
    );
    let directory = TestDirectory::with_files(&[("m.rtmaude", JOBS), ("s.toml", &scenario)]);
    (directory.run(&["run", "s.toml", "--out", "out"]), directory)
}

#[track_caller]
fn assert_row_starts_with(strategy: &str, analysis: &str, expected: &str) {
    let (run, directory) = run_analysis(strategy, analysis);
    assert_eq!(run.status, i32::from(expected == "false"), "{strategy}: {}", run.stderr);
    let table = directory.read("out/a.csv");
    assert!(table.lines().nth(1).unwrap().starts_with(expected), "{strategy}: {table}");
}

#[test]
fn strategy_restricts_delays() {
    let until_job_two_is_done = "kind = 'delay'
to = ['{waiting(job(1) job(4))}', '{waiting(job(1))}', '{waiting(job(4))}', '{waiting(none)}']";
    for (strategy, range) in [
        ("all *", "2,7,"),
        ("shortest *", "3,3,"),
        ("longest !", "6,6,"),
        ("countdown(4)", "6,6,"),
        ("(run[N <- 1] or-else all) *", "3,7,"),
        ("(run[N <- 2] | longest) ; longest *", "2,6,"),
    ] {
        assert_row_starts_with(strategy, until_job_two_is_done, range);
    }
}

#[test]
fn finished_strategy_has_no_further_steps() {
    let eventually_finished = "kind = 'ltl'\nformula = '<> finished'";
    assert_row_starts_with("all ; all ; all", eventually_finished, "true");
    assert_row_starts_with("all ; all", eventually_finished, "false");
    assert_row_starts_with("longest *", "kind = 'reach'\nto = '{waiting(job(4))}'", "0,0,");
    assert_row_starts_with("shortest *", "kind = 'reach'\nto = '{waiting(job(4))}'", "1,1,3,3,");
}

#[test]
fn strategy_restricts_simulations() {
    let estimate = "kind = 'estimate'\nruns = 50\nmeasures.m = { reaches = '{waiting(job(4))}' }";
    assert_row_starts_with("shortest *", estimate, "m,1,");
    assert_row_starts_with("longest *", estimate, "m,0,");
}

#[test]
fn invalid_strategies_report_errors() {
    assert_fails(&run_analysis("shortets *", "kind = 'deadlock'").0, 2, &["shortets", "s.toml:3"]);
    assert_fails(&run_analysis("countdown(N)", "kind = 'deadlock'").0, 2, &["`N`", "s.toml:3"]);
    let search = "search {waiting(none)} =>* G:GlobalSystem using all .";
    assert_fails(&run_maude(&format!("{JOBS}\n{search}")), 2, &["`search` under a strategy is not supported"]);
}

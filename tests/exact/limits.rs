//! Reaching a limit exits with status 3, reports the search's progress, and is never written as a result.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use tickwright_core::diagnostic::ErrorKind;
use tickwright_core::limits::{Limits, Progress};

use crate::common::TestDirectory;
use crate::table_system::{State, TableSystem, create_limits};

const COUNTER: &str = "
tmod COUNTER is
  protecting NAT-TIME-DOMAIN .
  op at : Nat -> System [ctor] .
  op never : -> System [ctor] .
  op unused : -> Nat .
  eq unused = 0 .
  var N : Nat .
  rl [count] : {at(N)} => {at(s N)} in time 1 .
endtm";

const NON_TERMINATING_ANALYSES: [&str; 6] = [
    "kind = 'delay'\nto = '{never}'",
    "kind = 'count'\nto = '{never}'\nholds = '[count]'",
    "kind = 'reach'\nto = '{never}'",
    "kind = 'invariant'\nnever = '{never}'",
    "kind = 'ltl'\nformula = '[] ~ {never}'",
    "kind = 'ltl'\nformula = '<> {never}'",
];

fn create_counter_scenario(analysis: &str) -> TestDirectory {
    let scenario = format!("model = 'counter.rtmaude'\ninitial = '{{at(0)}}'\n[[analysis]]\nname = 'a'\n{analysis}");
    TestDirectory::with_files(&[("counter.rtmaude", COUNTER), ("s.toml", &scenario)])
}

#[test]
fn limit_exits_with_status_3_and_no_result() {
    for analysis in NON_TERMINATING_ANALYSES {
        for (limit, expected_message) in
            [(["--max-states", "500"], "limit of 500 states"), (["--memory", "1MB"], "memory limit")]
        {
            let directory = create_counter_scenario(analysis);
            let run = directory.run(&[&["run", "s.toml", "--out", "out"], &limit[..]].concat());
            assert_eq!(run.status, 3, "{analysis}: {}", run.stderr);
            assert!(
                run.stderr.contains(expected_message) && run.stderr.contains("`until`"),
                "{analysis}: {}",
                run.stderr
            );
            assert!(!directory.path("out/a.csv").exists());
        }
    }
}

#[test]
fn incomplete_deadlock_search_reports_unknown() {
    let directory = create_counter_scenario("kind = 'deadlock'");
    assert_eq!(directory.run(&["run", "s.toml", "--out", "out", "--max-states", "500"]).status, 3);
    assert_eq!(directory.read("out/a.csv"), "deadlock,time,detail,coverage\nunknown,,a limit was reached,partial\n");
}

#[test]
fn time_bound_terminates_search() {
    for analysis in NON_TERMINATING_ANALYSES.into_iter().chain(["kind = 'deadlock'"]) {
        let is_about_paths = analysis.contains("delay") || analysis.contains("'count'");
        let (key, coverage) = if is_about_paths { ("within", ",complete\n") } else { ("until", ",bounded\n") };
        let directory = create_counter_scenario(&format!("{analysis}\n{key} = 100"));
        let run = directory.run(&["run", "s.toml", "--out", "out", "--max-states", "500"]);
        assert_eq!(run.status, 0, "{analysis}: {}", run.stderr);
        assert!(directory.read("out/a.csv").ends_with(coverage), "{analysis}");
    }
}

#[test]
fn sweep_points_may_use_the_entire_memory_limit() {
    let directory =
        create_counter_scenario("kind = 'deadlock'\nuntil = 10000\n[parameters]\nunused = [1, 2, 3, 4, 5, 6, 7, 8]");
    let run = directory.run(&["run", "s.toml", "--out", "out", "--memory", "200MB", "--jobs", "8"]);
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
}

fn build_chain(states: usize) -> TableSystem {
    TableSystem::new((1..states).map(|next| State::from_steps(&[&[(1.0, next)]])).chain([State::new_goal()]))
}

#[test]
fn state_limit_is_inclusive() {
    for (kind, keys) in [("delay", ""), ("reach", ""), ("invariant", "never = 'q'"), ("ltl", "formula = '<> p'")] {
        let run = |max_state_count| {
            build_chain(50).try_run(kind, keys, &Limits { max_states: Some(max_state_count), ..create_limits() })
        };
        assert!(run(50).is_ok(), "{kind}");
        assert_eq!(run(49).unwrap_err().kind(), ErrorKind::Limit, "{kind}");
    }
}

#[test]
fn search_terminates_early_once_decided() {
    let mut system = build_chain(1000);
    system.states_mut()[10].truths[1] = true;
    for (kind, keys) in [("delay", "to = 'q'"), ("invariant", "never = 'q'"), ("ltl", "formula = '[] ~ q'")] {
        assert!(system.try_run(kind, keys, &Limits { max_states: Some(20), ..create_limits() }).is_ok(), "{kind}");
    }
}

#[test]
fn counterexample_is_kept_if_shortening_fails() {
    let depth = 12;
    let mut tree = TableSystem::new((0..2 << depth).map(|state| match state + 1 < 1 << depth {
        true => State::from_steps(&[&[(1.0, 2 * state + 1)], &[(1.0, 2 * state + 2)]]),
        false => State::default(),
    }));
    tree.states_mut()[100].is_faulty = true;
    for max_states in [Some(50), None] {
        let output = tree.try_run("ltl", "formula = '<> p'", &Limits { max_states, ..create_limits() }).unwrap();
        assert_eq!(tree.replay_witness(&output, "holds").unwrap().positions.len(), depth + 1);
    }
}

#[test]
fn progress_is_reported_until_an_interrupt() {
    let (mut limits, reports) = (create_limits(), Arc::new(Mutex::new(Vec::new())));
    let (interrupt, seen) = (limits.interrupt.clone(), reports.clone());
    limits.progress = Arc::new(move |progress| {
        seen.lock().unwrap().push(progress);
        interrupt.store(true, Ordering::Relaxed);
    });
    let self_loop = TableSystem::new([State::from_steps(&[&[(1.0, 0)]])]);
    let error = self_loop.try_run("delay", "to = 'p'\nwithin = 1e15", &limits).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    let reports = reports.lock().unwrap();
    assert!(
        matches!(reports[..], [Progress::Exploring { states: 1.., bytes: 1.. }, Progress::Finished]),
        "{reports:?}"
    );
}

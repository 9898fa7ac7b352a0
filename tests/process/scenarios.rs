//! Independent expectations for shipped scenarios: a closed form, a paper, or brute force written here.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use itertools::Itertools;

use super::Case;
use crate::common::{TestDirectory, resolve_project_path};

fn run_scenario(name: &str, options: &[&str]) -> Case {
    let directory = TestDirectory::with_files(&[]);
    let path = resolve_project_path(&format!("scenarios/{name}.toml"));
    let run = directory.run(&[&["run", &path, "--out", "out"], options].concat());
    Case { directory, run }
}

/// The reachable states, and the number of transitions.
fn explore_states<S: Copy + Eq + Hash>(initial: S, list_successors: impl Fn(S) -> Vec<S>) -> (HashSet<S>, usize) {
    let (mut visited, mut stack, mut transition_count) = (HashSet::from([initial]), vec![initial], 0);
    while let Some(state) = stack.pop() {
        let successors = list_successors(state);
        transition_count += successors.len();
        stack.extend(successors.into_iter().filter(|successor| visited.insert(*successor)));
    }
    (visited, transition_count)
}

/// Monzón, Fernández and de la Puente (2011, Table V) find a deadlock for each of the six pairs, and Sha, Rajkumar and
/// Lehoczky (1990) prove that the priority ceiling protocol has none. The locks are first taken in opposite orders
/// when one task has run for 2 units. Each task then runs 1 more unit before it blocks, so the earliest time is 4.
#[test]
fn avionics_deadlocks_match_the_papers() {
    let case = run_scenario("avionics-deadlocks", &[]);
    let pairs = ["T1", "T2", "T4", "T5"].into_iter().array_combinations();
    let details =
        pairs.map(|[high, low]| format!("{high} waits for B1 held by {low}; {low} waits for S3 held by {high}"));
    assert_eq!(case.read_table_column("deadlock", "detail"), details.chain([String::new()]).collect_vec());
    assert_eq!(case.read_table_column("deadlock", "time"), ["4", "4", "4", "4", "4", "4", ""]);
    assert_eq!(case.read_table_column("deadlock", "deadlock").last().unwrap(), "false");
}

/// Each process is a cycle of steps: one for a primitive, two for an operation on an internal queue, and one for an
/// operation on an external queue. One more state, with one transition, precedes the fork.
#[test]
fn bakery_state_spaces_match_brute_force() {
    const CAPACITIES: [i32; 2] = [2, 1];
    let count_states = |(dough, loaves): (bool, bool)| {
        // A step is a queue index and the change of its length.
        let local = vec![(0, 0)];
        let access = |queue: usize, change| match [dough, loaves][queue] {
            true => vec![(0, 0), (queue, change)],
            false => local.clone(),
        };
        let processes = [
            [local.clone(), access(0, 1)].concat(),
            [access(0, -1), local.clone(), access(1, 1)].concat(),
            [access(1, -1), local.clone()].concat(),
        ];
        let (states, transition_count) = explore_states(([0; 3], [0; 2]), |state: ([usize; 3], [i32; 2])| {
            let step = |process: usize| {
                let (mut counters, mut lengths) = state;
                let (queue, change) = processes[process][counters[process]];
                counters[process] = (counters[process] + 1) % processes[process].len();
                lengths[queue] += change;
                (0..=CAPACITIES[queue]).contains(&lengths[queue]).then_some((counters, lengths))
            };
            (0..3).filter_map(step).collect()
        });
        ((states.len() + 1).to_string(), (transition_count + 1).to_string())
    };
    let expected: (Vec<_>, Vec<_>) =
        [true, false].into_iter().cartesian_product([true, false]).map(count_states).unzip();
    let case = run_scenario("bakery-parts", &[]);
    assert_eq!((case.read_table_column("space", "states"), case.read_table_column("space", "transitions")), expected);
}

/// Finite-horizon dynamic programming over `(banked, turn, time left)`. `choose` picks between throwing and holding.
fn compute_win_probability(goal: u32, choose: fn(f64, f64) -> f64) -> f64 {
    const PAUSE: i32 = 3;
    let mut values: HashMap<(u32, u32, i32), f64> = HashMap::new();
    for (time, banked, turn) in itertools::iproduct!(1..=20, 0..goal, 0..goal).filter(|state| state.1 + state.2 < goal)
    {
        let get_value = |state| values.get(&state).copied().unwrap_or(0.0);
        let after_throw = |face| match face {
            1 => get_value((banked, 0, time - 1)),
            _ if banked + turn + face >= goal => 1.0,
            _ => get_value((banked, turn + face, time - 1)),
        };
        let throw = (1..=6).map(after_throw).sum::<f64>() / 6.0;
        let value = if turn == 0 { throw } else { choose(throw, get_value((banked + turn, 0, time - PAUSE))) };
        values.insert((banked, turn, time), value);
    }
    values[&(0, 0, 20)]
}

#[test]
fn dice_game_matches_dynamic_programming() {
    let (case, goals) = (run_scenario("dice-game", &[]), [10, 20, 30, 50]);
    for (name, choose) in [("min", f64::min as fn(f64, f64) -> f64), ("max", f64::max)] {
        for (cell, goal) in case.read_table_column("in-time", name).into_iter().zip_eq(goals) {
            let expected = compute_win_probability(goal, choose);
            assert!(
                (cell.parse::<f64>().unwrap() - expected).abs() < 1e-9,
                "{name} for {goal}: {cell}, not {expected}"
            );
        }
    }
    // The fastest game throws only sixes.
    assert_eq!(case.read_table_column("duration", "min"), goals.map(|goal| goal.div_ceil(6).to_string()));
}

/// Balances and reports never affect control flow, so each bank is in one of three phases of its `trade`.
#[test]
fn transfers_deadlock_matches_brute_force() {
    #[derive(Clone, Copy, PartialEq, Eq, Hash)]
    enum Phase {
        Queued,
        AwaitingDeposit,
        Deposited,
    }
    let has_deadlock = |is_blocking: bool| {
        let list_successors = |phases: [Phase; 2]| {
            let step = |bank: usize| {
                let mut successor = phases;
                successor[bank] = match phases[bank] {
                    Phase::Queued => Phase::AwaitingDeposit,
                    Phase::AwaitingDeposit if is_blocking && phases[1 - bank] != Phase::Queued => return None,
                    Phase::AwaitingDeposit => Phase::Deposited,
                    Phase::Deposited => Phase::Queued,
                };
                Some(successor)
            };
            (0..2).filter_map(step).collect_vec()
        };
        explore_states([Phase::Queued; 2], list_successors).0.into_iter().any(|state| list_successors(state).is_empty())
    };
    let expected = [true, false].map(|is_blocking| has_deadlock(is_blocking).to_string());
    assert_eq!(run_scenario("transfers", &["--max-states", "2000"]).read_table_column("waits", "deadlock"), expected);
}

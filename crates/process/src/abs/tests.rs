//! Differential test of each reduction and abstraction against exhaustive search, on random programs.

use itertools::Itertools;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tickwright_analysis::deadlock;
use tickwright_core::config::ConfigTable;
use tickwright_core::diagnostic::Span;
use tickwright_core::limits::Limits;
use tickwright_core::system::{RandomGenerator, System};

use super::dependencies::{Proof, prove_deadlock_free};
use super::state::CounterAbstraction;
use super::stepper::Abstraction;
use super::value::Precision;
use super::{AbsModel, AbsSystem};

const METHODS: usize = 4;

/// A method mostly calls later ones, so that most programs end.
fn generate_statement(rng: &mut RandomGenerator, method: usize) -> String {
    let first = if rng.random_bool(0.1) { 0 } else { method + 1 };
    let callee = format!("m{}({})", rng.random_range(first..=METHODS), ["this", "p"].choose(rng).unwrap());
    let target = ["p", "p", "p", "peer", "this"].choose(rng).unwrap();
    match rng.random_range(0..16) {
        0 | 1 => format!("{target}!{callee};"),
        2 => format!("{target}!{callee}; {target}!{callee};"),
        3 | 4 => format!("{{ Fut<Unit> f = {target}!{callee}; f.get; }}"),
        5 => format!("await {target}!{callee};"),
        6 => format!("{target}.{callee};"),
        7 => format!("{{ I fresh = new {}C(this); fresh.{callee}; }}", ["", "local "].choose(rng).unwrap()),
        8 => format!("{{ Fut<Unit> f = {target}!{callee}; if (n > 0) {{ await f?; }} f.get; }}"),
        9 => format!("kept = {target}!{callee};"),
        10 => format!("if (kept != null) {{ {} }}", ["await kept?;", "kept.get;"].choose(rng).unwrap()),
        11 => ["await n > 0;", "suspend;", "peer = p;"].choose(rng).unwrap().to_string(),
        12 | 13 => "n = n + 1;".into(),
        _ => format!("if (n == {}) {{ {} }}", rng.random_range(0..2), generate_statement(rng, method)),
    }
}

fn generate_program(rng: &mut RandomGenerator) -> String {
    let methods = (0..METHODS).map(|method| {
        let body = (0..rng.random_range(0..3)).map(|_| generate_statement(rng, method)).join("\n");
        format!("Unit m{method}(I p) {{ {body} }}\n")
    });
    let class = format!("class C(I peer) {{ Int n = 0; Fut<Unit> kept;\n{}Unit m4(I p) {{}} }}", methods.format(""));
    let calls = (0..2).map(|_| {
        let [target, argument] = ["a", "b", "c"].sample_array(rng).unwrap();
        format!("{target}!m{}({argument});", rng.random_range(0..2))
    });
    format!("{class}\n{{ I a = new C(null); I b = new C(a); I c = new local C(b); {} }}", calls.format(" "))
}

/// Returns whether there is a deadlock, or `None` if the state limit is reached first.
fn search_deadlock(system: &mut AbsSystem, abstraction: Abstraction) -> Option<bool> {
    system.abstraction = abstraction;
    let (initial, limits) =
        (system.parse_initial_state(None).unwrap(), Limits { max_states: Some(150), ..Limits::default() });
    let result = deadlock::find_deadlocks(system, &initial, None, &limits, |_| true).unwrap();
    if result.found.is_empty() { result.limit.is_none().then_some(false) } else { Some(true) }
}

#[test]
fn reductions_and_abstractions_agree_with_exhaustive_search() {
    let (mut deadlock_count, mut deadlock_free_count, mut proved_count) = (0, 0, 0);
    for seed in 0..500 {
        let text = Span::from_string("random", generate_program(&mut RandomGenerator::seed_from_u64(seed)));
        let model = AbsModel::parse([Ok(text.clone())].into_iter()).unwrap();
        let system = &mut model.build_system(ConfigTable::new(text.clone(), Vec::new())).unwrap();
        let Some(has_deadlock) = search_deadlock(system, Abstraction::default()) else { continue };
        let context = format!("seed {seed}:\n{}", text.text());
        let reduced = Abstraction { partial_order_reduction: true, ..Abstraction::default() };
        assert_ne!(search_deadlock(system, reduced), Some(!has_deadlock), "{context}");
        let coarse = Some(Precision { magnitude: 0, depth: 0 });
        let is_proved = prove_deadlock_free(&system.program) == Proof::NoDeadlock;
        assert!(!(has_deadlock && is_proved), "{context}");
        for precision in [None, coarse] {
            // The first may only lose deadlocks, and the second only add them.
            let under = Abstraction {
                counter_abstraction: CounterAbstraction::DropAbove(1),
                exact_steps_only: true,
                precision,
                ..reduced
            };
            let over = Abstraction { counter_abstraction: CounterAbstraction::WidenAbove(1), precision, ..reduced };
            assert_ne!(
                search_deadlock(system, if has_deadlock { over } else { under }),
                Some(!has_deadlock),
                "{context}"
            );
        }
        assert!(
            has_deadlock || search_deadlock(system, Abstraction { greedy: true, ..reduced }) != Some(true),
            "{context}"
        );
        (deadlock_count, deadlock_free_count, proved_count) = (
            deadlock_count + u32::from(has_deadlock),
            deadlock_free_count + u32::from(!has_deadlock),
            proved_count + u32::from(is_proved),
        );
    }
    assert!(
        deadlock_count > 30 && deadlock_free_count > 30 && proved_count > 30,
        "{deadlock_count} stuck, {deadlock_free_count} free, {proved_count} proved"
    );
}

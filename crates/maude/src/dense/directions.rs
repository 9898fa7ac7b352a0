//! Finds the argument positions that hold clocks or timers, by a data-flow analysis from the durations of tick rules.
//!
//! A constant at such a position becomes a clock too, so that a reset does not make another discrete state. This changes
//! only how a set of states is represented, so the analysis need not be precise.

use rustc_hash::FxHashMap;
use tickwright_term::hook::Hook;
use tickwright_term::operation::Operation;
use tickwright_term::signature::SymbolId;

use super::statements::{Duration, Statement, Statements, Test};
use super::store::{Direction, Node, TermId, TermStore};

const UP: u8 = 1;
const DOWN: u8 = 2;
/// The time depends on the current tick, and is not only a copy from another position of the state.
const COMPUTED: u8 = 4;

/// A symbol with the index of an argument, or `None` for its result.
type Position = (SymbolId, Option<usize>);

/// The arguments of an associative or commutative symbol share one position.
pub(super) fn get_argument_position(store: &TermStore, symbol: SymbolId, index: usize) -> (SymbolId, usize) {
    let axioms = &store.signature.symbol(symbol).axioms;
    (symbol, if axioms.associative || axioms.commutative { 0 } else { index })
}

struct Flow<'s, 'a> {
    store: &'s TermStore<'a>,
    all_statements: &'s Statements,
    /// Sets of `UP`, `DOWN` and `COMPUTED`.
    positions: FxHashMap<Position, u8>,
    variables: Vec<u8>,
    is_changed: bool,
}

/// Returns the positions at which a tick computes times, all with the same direction.
pub(super) fn infer_directions(
    store: &TermStore,
    all_statements: &Statements,
    statements: &[&Statement],
) -> FxHashMap<(SymbolId, usize), Direction> {
    let mut flow =
        Flow { store, all_statements, positions: FxHashMap::default(), variables: Vec::new(), is_changed: true };
    while std::mem::take(&mut flow.is_changed) {
        for statement in statements {
            flow.variables = vec![0; statement.variable_count];
            flow.bind_pattern(statement.pattern, 0);
            if let Duration::Open(variable) = statement.duration {
                flow.bind_pattern(variable, UP | COMPUTED);
            }
            for test in &statement.tests {
                match *test {
                    Test::Match { pattern, subject } => {
                        let directions = flow.visit_term(subject);
                        flow.bind_pattern(pattern, directions);
                    }
                    Test::Equal(left, right) => drop((flow.visit_term(left), flow.visit_term(right))),
                    Test::Sort(..) | Test::Rewrite => {}
                }
            }
            let directions = flow.visit_term(statement.right);
            store
                .get_symbol(statement.pattern)
                .into_iter()
                .for_each(|symbol| flow.add_directions((symbol, None), directions));
        }
    }
    let admits_times = |symbol: SymbolId, index: usize| {
        let declarations = &store.signature.symbol(symbol).declarations;
        declarations.iter().any(|it| store.signature.is_subsort(store.number_sorts.non_negative, it.arguments[index]))
    };
    let unique = flow.positions.into_iter().filter_map(|((symbol, index), directions)| {
        let direction =
            [(UP, Direction::Up), (DOWN, Direction::Down)].into_iter().find(|it| it.0 | COMPUTED == directions)?.1;
        Some(((symbol, index.filter(|&index| admits_times(symbol, index))?), direction))
    });
    unique.collect()
}

impl Flow<'_, '_> {
    fn add_directions(&mut self, position: Position, directions: u8) {
        let known = self.positions.entry(position).or_default();
        self.is_changed |= directions & !*known != 0;
        *known |= directions;
    }

    fn get_position(&self, symbol: SymbolId, index: usize) -> Position {
        (symbol, Some(get_argument_position(self.store, symbol, index).1))
    }

    fn bind_pattern(&mut self, pattern: TermId, directions: u8) {
        match self.store.get(pattern) {
            Node::Variable(index, _) => self.variables[*index] |= directions,
            Node::Application(symbol, arguments) => {
                let inherited = if self.store.get_hook(pattern) == Some(Hook::Successor) { directions } else { 0 };
                let is_function = !self.all_statements.equations[symbol.0 as usize].is_empty()
                    && !self.store.signature.symbol(*symbol).declarations.iter().any(|it| it.constructor);
                for (index, &argument) in arguments.iter().enumerate() {
                    let stored = self.positions.get(&self.get_position(*symbol, index)).copied().unwrap_or(0);
                    self.bind_pattern(argument, inherited | if is_function { stored } else { stored & !COMPUTED });
                }
            }
            _ => {}
        }
    }

    fn visit_term(&mut self, term: TermId) -> u8 {
        let Node::Application(symbol, arguments) = self.store.get(term) else {
            return if let Node::Variable(index, _) = self.store.get(term) { self.variables[*index] } else { 0 };
        };
        let directions: Vec<u8> = arguments.iter().map(|&argument| self.visit_term(argument)).collect();
        let reverse = |directions: u8| (directions & UP) << 1 | (directions & DOWN) >> 1 | directions & COMPUTED;
        match self.store.get_hook(term) {
            Some(Hook::Compute(Operation::Monus | Operation::Subtract)) => directions[0] | reverse(directions[1]),
            Some(Hook::Negate) => reverse(directions[0]),
            Some(Hook::Compute(Operation::Distance)) if directions != [0, 0] => UP | DOWN,
            Some(Hook::If | Hook::Successor | Hook::Compute(Operation::Add | Operation::Min | Operation::Max)) => {
                directions.into_iter().fold(0, |all, next| all | next)
            }
            Some(_) => 0,
            None => {
                directions
                    .into_iter()
                    .enumerate()
                    .for_each(|(index, it)| self.add_directions(self.get_position(*symbol, index), it));
                self.positions.get(&(*symbol, None)).copied().unwrap_or(0)
            }
        }
    }
}

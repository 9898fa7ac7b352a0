//! Emptiness check of the product of the system and the Büchi automaton, by nested depth-first search.
//!
//! When the outer search backtracks from an accepting node, the inner search looks for a path to the stack. As in
//! Maude, automaton moves are the outer loop and system steps the inner loop, and a state is colored together with the
//! move made on it, so both tools find the same lasso.

use std::sync::{Arc, Mutex};

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tickwright_core::diagnostic::{ErrorKind, Result};
use tickwright_core::system::LabelId;
use tickwright_core::time::Time;

use super::Formula;
use super::automaton::{Atom, Automaton};
use crate::explore::traversal::{LabelPolicy, Traversal, TraversalOrder};
use crate::explore::{
    Edge, ExpansionMode, ExpansionRequest, Explorer, ResourceMonitor, StateLabeler, estimate_growth_bytes,
    estimate_vec_growth_bytes,
};

/// A system state, and the id of an automaton state paired with the incoming label if the formula mentions it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub state: u32,
    automaton_state: u32,
}

/// A node, and the edge that leaves it unless its state has no step.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub node: Node,
    pub edge: Option<Edge>,
}

/// `cycle` is empty if `prefix` is a bad prefix: all its extensions violate the formula.
pub(crate) struct Counterexample {
    pub prefix: Vec<Link>,
    pub cycle: Vec<Link>,
}

/// An iterator position in the successors of a node.
pub(crate) struct Cursor {
    node: Node,
    /// The index in `moves` of the current move, and the number of edges tried with it.
    next_move: u32,
    edges_tried: u32,
}

impl Cursor {
    fn skip_move(&mut self) {
        (self.next_move, self.edges_tried) = (self.next_move + 1, 0);
    }
}

/// Which predicates hold, 64 to a word.
type Valuation = SmallVec<u64, 1>;

const WHITE: u64 = 0;
const ON_STACK: u64 = 1;
const FINISHED: u64 = 2;
const INNER_VISITED: u64 = 3;
/// The colors of a system state for this many automaton states are packed into one `u32`.
const PACKED: u32 = 16;
/// For each further automaton state, the colors of this many consecutive system states are packed into one `u64`.
const STATES_PER_WORD: u32 = 32;

const NO_LETTER: u32 = u32::MAX;
const NO_MOVE: u32 = u32::MAX;
/// Workers start to expand states speculatively after the search has visited this many.
const PREFETCH_THRESHOLD: u64 = 4096;

#[derive(Clone, Copy)]
struct Record {
    /// For an expanded state: twice the id of its valuation, plus 1 if it has no step.
    letter: u32,
    colors: u32,
}

pub(crate) struct Product<'p, 'e> {
    pub explorer: &'p mut Explorer<'e>,
    automaton: Automaton,
    labeler: StateLabeler,
    letters: Arc<Mutex<IndexSet<Valuation, FxBuildHasher>>>,
    automaton_states: IndexSet<(u32, Option<LabelId>), FxBuildHasher>,
    /// Lists of automaton state ids without a label, each terminated by `NO_MOVE`.
    moves: Vec<u32>,
    /// The start index in `moves` for an automaton state and a letter.
    move_lists: FxHashMap<(u32, u32), u32>,
    records: Vec<Record>,
    /// By automaton state, and system state divided by `STATES_PER_WORD`.
    overflow_colors: FxHashMap<(u32, u32), u64>,
    /// The states that can be reached in time, if there is a bound.
    allowed: Option<FixedBitSet>,
    edges: Vec<Edge>,
    visited: FixedBitSet,
    pub visited_count: u64,
    next_prefetch: u64,
    prefetched_count: u32,
}

impl<'p, 'e> Product<'p, 'e> {
    pub(crate) const ROOT: Node = Node { state: 0, automaton_state: 0 };

    pub(crate) fn new(explorer: &'p mut Explorer<'e>, formula: &Formula) -> Product<'p, 'e> {
        let automaton = Automaton::from_negation(formula);
        let letters = Arc::<Mutex<IndexSet<Valuation, FxBuildHasher>>>::default();
        let (predicates, numbers) = (automaton.predicates.clone(), letters.clone());
        let labeler: StateLabeler = Arc::new(move |stepper, _| {
            let mut valuation = Valuation::from_elem(0, predicates.len().div_ceil(64));
            for (index, &predicate) in predicates.iter().enumerate() {
                valuation[index / 64] |= u64::from(stepper.evaluate_predicate(predicate)?) << (index % 64);
            }
            Ok(numbers.lock().expect("nothing panics while it holds the letters").insert_full(valuation).0 as u64)
        });
        explorer.space.caches_edges = true;
        explorer.reset(Some(labeler.clone()));
        // Speculative expansion discovers extra states, and `max_states` must not depend on the thread count.
        let is_speculative = rayon::current_num_threads() > 1 && explorer.limits.max_states.is_none();
        Product {
            explorer,
            automaton,
            labeler,
            letters,
            automaton_states: [(0, None)].into_iter().collect(),
            moves: Vec::new(),
            move_lists: FxHashMap::default(),
            records: Vec::new(),
            overflow_colors: FxHashMap::default(),
            allowed: None,
            edges: Vec::new(),
            visited: FixedBitSet::new(),
            visited_count: 0,
            next_prefetch: if is_speculative { PREFETCH_THRESHOLD } else { u64::MAX },
            prefetched_count: 0,
        }
    }

    /// Excludes the states that are unreachable by time `until`. Returns true if there are any.
    pub(crate) fn restrict_to_time_bound(&mut self, until: &Time) -> Result<bool> {
        let policy = LabelPolicy { labeler: Some(self.labeler.clone()), ..LabelPolicy::default() };
        let mut traversal =
            Traversal::new(self.explorer, &policy, TraversalOrder::EarliestFirst(Some(until)), &[(0, None)]);
        let mut allowed = FixedBitSet::new();
        while let Some(visit) = traversal.visit_next(self.explorer)? {
            self.record_mut(visit.state).letter = 2 * visit.flags as u32 + u32::from(visit.is_terminal);
            allowed.grow_and_insert(visit.state as usize);
            traversal.follow_edges(self.explorer, &visit);
        }
        let leads_out = |state| self.get_edges(state as u32).iter().any(|edge| !allowed.contains(edge.target as usize));
        let is_bounded = allowed.ones().any(leads_out);
        (self.allowed, self.next_prefetch) = (Some(allowed), u64::MAX);
        Ok(is_bounded)
    }

    #[inline]
    fn record_mut(&mut self, state: u32) -> &mut Record {
        if self.records.len() <= state as usize {
            self.records.resize(self.explorer.space.state_count(), Record { letter: NO_LETTER, colors: 0 });
        }
        &mut self.records[state as usize]
    }

    #[inline]
    pub(crate) fn get_edges(&self, state: u32) -> &[Edge] {
        self.explorer.get_cached_edges(state).expect("the state has been stepped")
    }

    #[inline]
    pub(crate) fn is_allowed(&self, state: u32) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.contains(state as usize))
    }

    /// Returns the letter of `state`, labeling and expanding it on first use.
    #[inline]
    pub(crate) fn get_letter(&mut self, state: u32) -> Result<u32> {
        match self.record_mut(state).letter {
            NO_LETTER => self.compute_letter(state),
            letter => Ok(letter),
        }
    }

    fn compute_letter(&mut self, state: u32) -> Result<u32> {
        if self.visited_count >= self.next_prefetch {
            self.prefetch_states()?;
        }
        if self.record_mut(state).letter == NO_LETTER {
            self.submit_request(state);
            self.receive_result()?;
        }
        Ok(self.records[state as usize].letter)
    }

    fn submit_request(&mut self, state: u32) {
        self.explorer.push(ExpansionRequest { state, via: None, mode: ExpansionMode::LabelAndExpandUnless(0) });
    }

    fn receive_result(&mut self) -> Result<bool> {
        let Some((task, valuation)) = self.explorer.next_result(&mut self.edges)? else { return Ok(false) };
        self.record_mut(task.state).letter = 2 * valuation as u32 + u32::from(self.edges.is_empty());
        Ok(true)
    }

    /// Speculatively expands discovered states on all threads, for about as long as the search has run. The search may
    /// never reach them, so an error only disables prefetching.
    fn prefetch_states(&mut self) -> Result<()> {
        self.next_prefetch = 2 * self.visited_count;
        let (mut budget, mut waiting) = (2 * rayon::current_num_threads() as u64 * self.visited_count, 0);
        loop {
            while budget > 0
                && waiting < Explorer::WINDOW
                && (self.prefetched_count as usize) < self.explorer.space.state_count()
            {
                if self.record_mut(self.prefetched_count).letter == NO_LETTER {
                    self.submit_request(self.prefetched_count);
                    (budget, waiting) = (budget - 1, waiting + 1);
                }
                self.prefetched_count += 1;
            }
            match self.receive_result() {
                Ok(true) => waiting -= 1,
                Ok(false) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                Err(_) => {
                    self.next_prefetch = u64::MAX;
                    self.explorer.reset(Some(self.labeler.clone()));
                    return Ok(());
                }
            }
        }
    }

    fn pending_growth_bytes(&self) -> usize {
        // A hash table doubles when it grows.
        estimate_vec_growth_bytes(&self.records)
            + 2 * estimate_growth_bytes::<((u32, u32), u64)>(
                self.overflow_colors.len(),
                self.overflow_colors.capacity(),
            )
    }

    pub(crate) fn is_visited(&self, state: u32) -> bool {
        self.visited.contains(state as usize)
    }

    #[inline]
    pub(crate) fn open_cursor(&mut self, node: Node) -> Result<Cursor> {
        let letter = self.get_letter(node.state)?;
        if !self.is_visited(node.state) {
            self.visited.grow_and_insert(node.state as usize);
            self.visited_count += 1;
        }
        let key = (node.automaton_state, letter);
        let next_move = self.move_lists.get(&key).copied().unwrap_or_else(|| self.compute_moves(key));
        Ok(Cursor { node, next_move, edges_tried: 0 })
    }

    fn compute_moves(&mut self, key @ (automaton_state, letter): (u32, u32)) -> u32 {
        let valuation =
            self.letters.lock().expect("nothing panics while it holds the letters")[letter as usize / 2].clone();
        let ((state, via), start) = (self.automaton_states[automaton_state as usize], self.moves.len() as u32);
        let targets = self.automaton.compute_successors(state, (letter, via), &|atom| match atom {
            Atom::Holds(index) => valuation[index / 64] >> (index % 64) & 1 == 1,
            Atom::Step(label) => via == Some(label),
            Atom::End => letter % 2 == 1,
        });
        let automaton_states =
            targets.into_iter().map(|target| self.automaton_states.insert_full((target, None)).0 as u32);
        self.moves.extend(automaton_states.chain([NO_MOVE]));
        self.move_lists.insert(key, start);
        start
    }

    /// Returns true if every extension of a path to the node of the new `cursor` violates the formula.
    pub(crate) fn is_bad_prefix(&self, cursor: &Cursor) -> bool {
        let first = self.moves[cursor.next_move as usize];
        first != NO_MOVE && self.automaton.is_universal(self.automaton_states[first as usize].0)
    }

    pub(crate) fn is_accepting(&self, node: Node) -> bool {
        self.automaton.is_accepting(self.automaton_states[node.automaton_state as usize].0)
    }

    /// The cursor's system state, paired with the target of the current move.
    #[inline]
    fn get_current_move(&self, cursor: &Cursor) -> Option<Node> {
        let automaton_state = self.moves[cursor.next_move as usize];
        (automaton_state != NO_MOVE).then_some(Node { state: cursor.node.state, automaton_state })
    }

    /// Returns the next successor under the current move, whose target is `automaton_state`.
    #[inline]
    fn next_target(&mut self, cursor: &mut Cursor, automaton_state: u32) -> Option<Node> {
        loop {
            let edges = self.get_edges(cursor.node.state);
            cursor.edges_tried += 1;
            match edges.get(cursor.edges_tried as usize - 1).copied() {
                Some(edge) if !self.is_allowed(edge.target) => {}
                Some(edge) if self.automaton.labels.is_empty() => {
                    return Some(Node { state: edge.target, automaton_state });
                }
                Some(edge) => {
                    let via = Some(self.explorer.get_action(&edge).label)
                        .filter(|label| self.automaton.labels.contains(label));
                    let automaton_state =
                        self.automaton_states.insert_full((self.automaton_states[automaton_state as usize].0, via)).0
                            as u32;
                    return Some(Node { state: edge.target, automaton_state });
                }
                None => return (cursor.edges_tried == 1).then_some(Node { state: cursor.node.state, automaton_state }),
            }
        }
    }

    pub(crate) fn next_successor(&mut self, cursor: &mut Cursor) -> Option<Node> {
        loop {
            match self.next_target(cursor, self.get_current_move(cursor)?.automaton_state) {
                None => cursor.skip_move(),
                next => return next,
            }
        }
    }

    /// Returns the cursor's node, with the edge to its latest successor.
    pub(crate) fn to_link(&self, cursor: &Cursor) -> Link {
        let edge =
            cursor.edges_tried.checked_sub(1).and_then(|index| self.get_edges(cursor.node.state).get(index as usize));
        Link { node: cursor.node, edge: edge.copied() }
    }

    #[inline]
    fn get_color(&mut self, node: Node) -> u64 {
        if node.automaton_state < PACKED {
            u64::from(self.record_mut(node.state).colors >> (2 * node.automaton_state) & 3)
        } else {
            let colors = self.overflow_colors.get(&(node.automaton_state, node.state / STATES_PER_WORD));
            colors.map_or(WHITE, |colors| colors >> (2 * (node.state % STATES_PER_WORD)) & 3)
        }
    }

    #[inline]
    fn set_color(&mut self, node: Node, color: u64) {
        if node.automaton_state < PACKED {
            let colors = &mut self.record_mut(node.state).colors;
            *colors = *colors & !(3 << (2 * node.automaton_state)) | (color as u32) << (2 * node.automaton_state);
        } else {
            let colors = self.overflow_colors.entry((node.automaton_state, node.state / STATES_PER_WORD)).or_default();
            let shift = 2 * (node.state % STATES_PER_WORD);
            *colors = *colors & !(3 << shift) | color << shift;
        }
    }

    /// Searches for a counterexample. With `accepts_bad_prefix`, a bad prefix is returned without a cycle.
    pub(crate) fn search_counterexample(&mut self, accepts_bad_prefix: bool) -> Result<Option<Counterexample>> {
        let mut monitor = ResourceMonitor::new(self.explorer.limits);
        let mut stack = vec![self.open_cursor(Self::ROOT)?];
        while let (stack_growth_bytes, Some(cursor)) = (estimate_vec_growth_bytes(&stack), stack.last_mut()) {
            let Some(node) = self.get_current_move(cursor) else {
                stack.pop();
                continue;
            };
            if cursor.edges_tried == 0 {
                if self.get_color(node) != WHITE {
                    cursor.skip_move();
                    continue;
                }
                monitor.poll_with_growth(self.explorer.space.state_count(), || {
                    stack_growth_bytes + self.pending_growth_bytes()
                })?;
                self.set_color(node, ON_STACK);
                if accepts_bad_prefix && self.is_bad_prefix(cursor) {
                    return Ok(Some(Counterexample { prefix: self.to_links(&stack), cycle: Vec::new() }));
                }
            }
            if let Some(next) = self.next_target(cursor, node.automaton_state) {
                stack.push(self.open_cursor(next)?);
            } else if self.is_accepting(node) {
                cursor.edges_tried = 0;
                if let Some(found) = self.search_inner(&mut stack, &mut monitor)? {
                    return Ok(Some(found));
                }
                self.set_color(node, INNER_VISITED);
            } else {
                self.set_color(node, FINISHED);
                cursor.skip_move();
            }
        }
        Ok(None)
    }

    /// The inner search, for a path from the top of `stack` to a node on it. If there is none, the top advances to its
    /// next move.
    fn search_inner(
        &mut self,
        stack: &mut Vec<Cursor>,
        monitor: &mut ResourceMonitor,
    ) -> Result<Option<Counterexample>> {
        let seed = stack.len() - 1;
        loop {
            let (top, stack_growth_bytes) = (stack.len() - 1, estimate_vec_growth_bytes(stack));
            let cursor = &mut stack[top];
            let Some(node) = self.get_current_move(cursor) else {
                stack.pop();
                continue;
            };
            if cursor.edges_tried == 0 && top > seed {
                match self.get_color(node) {
                    ON_STACK => return Ok(Some(self.extract_lasso(stack))),
                    FINISHED => self.set_color(node, INNER_VISITED),
                    _ => {
                        cursor.skip_move();
                        continue;
                    }
                }
                monitor.poll_with_growth(self.explorer.space.state_count(), || stack_growth_bytes)?;
            }
            if let Some(next) = self.next_target(cursor, node.automaton_state) {
                stack.push(self.open_cursor(next)?);
                continue;
            }
            cursor.skip_move();
            if top == seed {
                return Ok(None);
            }
        }
    }

    fn to_links(&self, stack: &[Cursor]) -> Vec<Link> {
        stack.iter().map(|cursor| self.to_link(cursor)).collect()
    }

    /// The path on a stack whose top makes the same move on the same state as an earlier cursor.
    fn extract_lasso(&self, stack: &[Cursor]) -> Counterexample {
        let (top, path) = stack.split_last().expect("the stack holds a loop");
        let start = path.iter().position(|cursor| self.get_current_move(cursor) == self.get_current_move(top));
        let mut prefix = self.to_links(path);
        let mut cycle = prefix.split_off(start.expect("the node is on the stack"));
        cycle[0].node = top.node;
        Counterexample { prefix, cycle }
    }
}

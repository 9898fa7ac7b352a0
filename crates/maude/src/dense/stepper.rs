//! The branches of a discrete state: every application of a rule, split into cases by the clock values.

use smallvec::SmallVec;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::symbolic::{
    Assignment, Branch, ClockIndex, ClockUpdate, Constraint, END, ORIGIN, PredicateCase, SymbolicStepper, TimedStep,
};
use tickwright_core::system::{LabelId, PredicateId, Stepper};
use tickwright_term::syntax::Term;

use super::decisions::{Decisions, Evaluation, Stop};
use super::directions::infer_directions;
use super::evaluator::Evaluator;
use super::matching::Frame;
use super::replay::Replayer;
use super::shapes::{Shapes, fill_holes};
use super::statements::{Duration, Statement, Statements, Test};
use super::store::{Arguments, Difference, Direction, Node, TermId, TermStore};
use super::symmetry::Symmetry;
use super::{DenseModel, create_fragment_error};
use crate::theory::system::TheorySystem;

/// The cases of one match that are evaluated even if the current zone does not reach them. A deferred case adds its guard
/// to the clock bounds although it may have no step, so deferring pays only where cases multiply.
const EAGER_CASE_COUNT: usize = 8;
const MAX_PREDICATE_CASE_COUNT: usize = 100_000;

const DURATION: Difference = Difference { left: ORIGIN, right: END, offset: 0 };

pub(super) struct DenseStepper<'a> {
    system: &'a TheorySystem,
    model: &'a DenseModel,
    evaluator: Evaluator<'a>,
    shapes: Shapes,
    symmetry: Symmetry,
    replayer: Option<Replayer>,
    /// The shape of the loaded state.
    shape: TermId,
}

/// A match of a rule in the loaded state.
struct RuleMatch {
    rule: usize,
    frame: Frame,
    /// The ancestors of the matched subterm from the top down, each with the index of the argument that leads to it.
    path: SmallVec<(TermId, usize), 4>,
}

fn into_error(stop: Stop) -> Error {
    match stop {
        Stop::Rejected(error) | Stop::Failed(error) => error,
        Stop::Disabled => unreachable!("only a rule can be disabled"),
    }
}

pub(super) fn decode_shape(state: &[u8]) -> TermId {
    TermId(u32::from_le_bytes(state.try_into().expect("a discrete state is the id of its shape")))
}

impl<'a> DenseStepper<'a> {
    pub(super) fn new(system: &'a TheorySystem, model: &'a DenseModel, scale: i64) -> Result<DenseStepper<'a>> {
        let theory = &*system.program.theory;
        let mut store = TermStore::new(theory, model.is_discrete);
        let statements = Statements::new(&mut store, theory, &system.list_rule_labels(), &model.queries)?;
        let evaluator = Evaluator::new(store, statements, &system.program, scale, model.is_discrete, &model.limits);
        Ok(DenseStepper {
            system,
            model,
            evaluator,
            shapes: Shapes::default(),
            symmetry: Symmetry::default(),
            replayer: None,
            shape: TermId(0),
        })
    }

    fn decode_concrete_state(&self, state: &[u8]) -> Result<Term> {
        let mut stepper = self.system.space.create_stepper()?;
        stepper.load(state)?;
        if stepper.is_pre_initial() {
            return Err(create_fragment_error(None, "the initial state is random"));
        }
        Ok(Term::from_view(stepper.view_state()))
    }

    /// Puts symbolic times into the loaded shape. Returns the state, and the clock of the elapsed time if there is one.
    fn instantiate_state(&mut self) -> (TermId, Option<ClockIndex>) {
        let mut directions = Vec::new();
        let state = fill_holes(&mut self.evaluator.store, self.shape, |clock, direction| {
            directions.push(direction);
            let value = Difference { left: clock, right: ORIGIN, offset: 0 };
            Node::Time(if direction == Direction::Down { value.negate() } else { value }, true)
        });
        directions.extend(self.model.start_time.as_ref().map(|_| Direction::Up));
        self.evaluator.decisions = Decisions::new(&directions, self.model.is_discrete);
        (state, self.model.start_time.as_ref().map(|_| directions.len() as ClockIndex))
    }

    fn collect_matches(
        &mut self,
        term: TermId,
        path: &mut SmallVec<(TermId, usize), 4>,
        out: &mut Vec<RuleMatch>,
    ) -> Evaluation<()> {
        let (statements, kind) = (self.evaluator.statements.clone(), self.evaluator.store.get_kind(term));
        for (rule, (statement, _)) in statements.rules.iter().enumerate() {
            if self.evaluator.store.get_kind(statement.pattern) == kind
                && (path.is_empty() || matches!(statement.duration, Duration::None))
            {
                self.evaluator.match_with_extension(
                    statement.pattern,
                    term,
                    &mut Frame::new(statement.variable_count),
                    &mut |_, frame| {
                        out.push(RuleMatch { rule, frame: frame.clone(), path: path.clone() });
                        Ok(false)
                    },
                )?;
            }
        }
        let Node::Application(symbol, arguments) = self.evaluator.store.get(term).clone() else { return Ok(()) };
        let frozen = &self.evaluator.store.signature.symbol(symbol).frozen;
        for (index, argument) in arguments.into_iter().enumerate() {
            if self.evaluator.store.get_info(argument).may_be_rewritten
                && frozen.get(index).or(frozen.last()) != Some(&true)
            {
                path.push((term, index));
                tickwright_core::stack::ensure_stack(|| self.collect_matches(argument, path, out))?;
                path.pop();
            }
        }
        Ok(())
    }

    /// Applies a rule in the current case, and returns the new state.
    fn apply_rule(&mut self, rule: &Statement, found: &RuleMatch) -> Evaluation<TermId> {
        let (evaluator, mut frame) = (&mut self.evaluator, found.frame.clone());
        let require = |holds: bool| if holds { Ok(()) } else { Err(Stop::Disabled) };
        evaluator.statement_span.clone_from(&rule.span);
        require(evaluator.check_obligations(&frame, true)?)?;
        if !matches!(rule.duration, Duration::None) {
            evaluator.decisions.decide_constraint(Constraint::POSITIVE_DURATION, true);
        }
        if let Duration::Open(variable) = rule.duration {
            let duration = evaluator.create_time(DURATION, true);
            frame = select_match(evaluator, variable, duration, frame)?;
        }
        for &test in &rule.tests {
            if let Test::Match { pattern, subject } = test {
                let subject = evaluator.evaluate_term(subject, &frame)?;
                frame = select_match(evaluator, pattern, subject, frame)?;
            } else {
                require(evaluator.check_test(test, &frame, true)?)?;
            }
        }
        if let Duration::Fixed(term) = rule.duration {
            let (length, duration) = (evaluator.evaluate_term(term, &frame)?, evaluator.create_time(DURATION, true));
            if !evaluator.store.is_number(length) {
                return Err(evaluator.reject_case("the duration of this tick rule is not a number"));
            }
            require(evaluator.are_numbers_equal(length, duration, true)?)?;
        }
        let mut result = evaluator.evaluate_right_side(rule, &frame)?;
        for &(parent, index) in found.path.iter().rev() {
            let mut arguments = Arguments::from(evaluator.store.get_arguments(parent));
            arguments[index] = result;
            result = evaluator.reduce_application(
                evaluator.store.get_symbol(parent).expect("a parent is an application"),
                arguments,
            )?;
        }
        if matches!(rule.duration, Duration::Fixed(_)) {
            result = rebase_times(evaluator, result);
        } else if matches!(rule.duration, Duration::None) && evaluator.decisions.guard.len() > 1 {
            result = replace_fixed_times(evaluator, result);
        }
        Ok(result)
    }

    fn create_step(
        &mut self,
        rule: &Statement,
        label: LabelId,
        found: &RuleMatch,
        clock: Option<ClockIndex>,
    ) -> Evaluation<Branch> {
        let mut state = self.apply_rule(rule, found)?;
        // A tick that stays in the discrete state must not permute its clocks, or it would count as an action.
        if self.symmetry.has_scalars() && self.shapes.get_shape(&mut self.evaluator, state) != self.shape {
            state = self.symmetry.canonicalize_state(&mut self.evaluator.store, state, &self.shapes.directions);
        }
        let (shape, mut assignments) = self.shapes.split_state(&mut self.evaluator, state)?;
        assignments.extend(clock.map(Assignment::running));
        let update = ClockUpdate {
            has_delay: !matches!(rule.duration, Duration::None),
            guard: self.evaluator.decisions.guard.clone(),
            assignments,
        };
        Ok(Branch::Step { label, update, target: shape.0.to_le_bytes().into() })
    }
}

/// Extends `frame` by one of the matches of `pattern`. Each is a case of its own.
fn select_match(evaluator: &mut Evaluator, pattern: TermId, subject: TermId, mut frame: Frame) -> Evaluation<Frame> {
    let mut frames = Vec::new();
    frame.obligations.clear();
    evaluator.match_term(pattern, subject, &mut frame, &mut |_, frame| {
        frames.push(frame.clone());
        Ok(false)
    })?;
    let index = if frames.len() > 1 { evaluator.decisions.choose_case(frames.len() as u32, None) } else { 0 };
    let frame = frames.into_iter().nth(index as usize).ok_or(Stop::Disabled)?;
    if evaluator.check_obligations(&frame, true)? { Ok(frame) } else { Err(Stop::Disabled) }
}

/// Replaces each time whose value the guard fixes by that constant, so that a copy of it is not a stopped clock.
fn replace_fixed_times(evaluator: &mut Evaluator, state: TermId) -> TermId {
    let get_value = |term| match *evaluator.store.get(term) {
        Node::Time(time, _) => {
            Some((term, evaluator.decisions.get_fixed_difference(time.left, time.right)? + time.offset))
        }
        _ => None,
    };
    let values: Vec<(TermId, i64)> = evaluator.store.list_subterms(state).filter_map(get_value).collect();
    let create_constant = |(term, value)| (term, evaluator.create_time(Difference::from_constant(value), true));
    let constants: Vec<(TermId, TermId)> = values.into_iter().map(create_constant).collect();
    evaluator
        .store
        .map_symbolic_leaves(state, &mut |_, term| constants.iter().find(|it| it.0 == term).map_or(term, |it| it.1))
}

/// After a tick whose duration is a function of the clocks, expresses each time relative to the end of the tick.
fn rebase_times(evaluator: &mut Evaluator, state: TermId) -> TermId {
    let decisions = &evaluator.decisions;
    evaluator.store.map_symbolic_leaves(state, &mut |store, term| match *store.get(term) {
        Node::Time(time, is_non_negative) if time.left != END && time.right != END => {
            let rebased =
                match (decisions.get_fixed_difference(time.left, END), decisions.get_fixed_difference(END, time.right))
                {
                    (Some(shift), None) => Difference { left: END, offset: time.offset + shift, ..time },
                    (None, Some(shift)) => Difference { right: END, offset: time.offset + shift, ..time },
                    _ => time,
                };
            store.intern_node(Node::Time(rebased, is_non_negative))
        }
        _ => term,
    })
}

impl SymbolicStepper for DenseStepper<'_> {
    fn split_initial_state(&mut self, initial: &[u8]) -> Result<(Vec<u8>, Vec<i64>)> {
        let term = self.decode_concrete_state(initial)?;
        let Evaluator { store, statements, .. } = &mut self.evaluator;
        let mut state = store.import_term(&term, &mut Vec::new());
        let reachable = statements.list_reachable(store, state);
        self.shapes.directions = infer_directions(store, statements, &reachable);
        if self.model.uses_symmetry {
            self.symmetry = Symmetry::infer_scalars(store, statements, &reachable, state);
            state = self.symmetry.canonicalize_state(store, state, &self.shapes.directions);
        }
        let (shape, assignments) = self.shapes.split_state(&mut self.evaluator, state).map_err(into_error)?;
        let start = self
            .model
            .start_time
            .as_ref()
            .map(|time| self.evaluator.convert_to_units(time))
            .transpose()
            .map_err(into_error)?;
        Ok((
            shape.0.to_le_bytes().into(),
            assignments.iter().map(|assignment| assignment.offset).chain(start).collect(),
        ))
    }

    fn load(&mut self, state: &[u8]) -> Result<()> {
        self.shape = decode_shape(state);
        Ok(())
    }

    /// A token is the index of a match, followed by the choices of a case.
    fn append_branches(
        &mut self,
        token: &[u32],
        is_feasible: &dyn Fn(&[Constraint]) -> bool,
        out: &mut Vec<Branch>,
    ) -> Result<()> {
        let ((state, clock), mut matches) = (self.instantiate_state(), Vec::new());
        self.collect_matches(state, &mut SmallVec::new(), &mut matches).map_err(into_error)?;
        let statements = self.evaluator.statements.clone();
        for (found, index) in
            matches.iter().zip(0..).filter(|(_, index)| token.first().is_none_or(|first| first == index))
        {
            let (rule, label) = &statements.rules[found.rule];
            let (mut next, mut case_count) = (Some(token.get(1..).unwrap_or_default().to_vec()), 0);
            while let Some(choices) = next.take() {
                self.evaluator.decisions.start_case(choices);
                match self.create_step(rule, *label, found, clock) {
                    Ok(step) => out.push(step),
                    Err(Stop::Disabled) => {}
                    Err(Stop::Rejected(error)) => {
                        out.push(Branch::Rejected { guard: self.evaluator.decisions.guard.clone(), error })
                    }
                    Err(Stop::Failed(error)) => return Err(error),
                }
                case_count += 1;
                while next.is_none()
                    && let Some((choices, guard)) = self.evaluator.decisions.pending.pop()
                {
                    if (token.is_empty() && case_count < EAGER_CASE_COUNT) || is_feasible(&guard) {
                        next = Some(choices);
                    } else {
                        out.push(Branch::Deferred { guard, token: [index].into_iter().chain(choices).collect() });
                    }
                }
            }
        }
        Ok(())
    }

    fn split_by_predicate(&mut self, predicate: PredicateId) -> Result<Vec<PredicateCase>> {
        let (state, clock) = self.instantiate_state();
        let (statements, evaluator) = (self.evaluator.statements.clone(), &mut self.evaluator);
        let query = &statements.queries
            [self.model.predicates.iter().position(|&known| known == predicate).expect("it was compiled")];
        let mut frame = Frame::new(query.variable_count);
        if let (Some(Node::Variable(index, _)), Some(clock)) =
            (query.clock.map(|it| evaluator.store.get(it).clone()), clock)
        {
            frame.bindings[index] =
                Some(evaluator.create_time(Difference { left: clock, right: ORIGIN, offset: 0 }, true));
        }
        let (mut cases, mut next) = (Vec::new(), Some(Vec::new()));
        while let Some(choices) = next {
            evaluator.decisions.start_case(choices);
            evaluator.statement_span.clone_from(&query.span);
            let result = evaluator.match_term(query.pattern, state, &mut frame.clone(), &mut |this, frame| {
                this.satisfy_tests(&query.tests, frame, &mut |_, _| Ok(true))
            });
            let result = match result {
                Err(Stop::Failed(error)) => return Err(error),
                _ if cases.len() == MAX_PREDICATE_CASE_COUNT => {
                    return Err(Error::limit("a condition splits one state into too many cases"));
                }
                result => result.map_err(into_error),
            };
            cases.push(PredicateCase { guard: evaluator.decisions.guard.clone(), result });
            next = evaluator.decisions.pending.pop().map(|(choices, _)| choices);
        }
        Ok(cases)
    }

    fn replay(&mut self, initial: &[u8], path: &[TimedStep]) -> Result<Option<Vec<String>>> {
        let initial = self.decode_concrete_state(initial)?;
        let replayer = self.replayer.get_or_insert_with(|| Replayer::new(self.system, self.model));
        let Some(states) =
            replayer.replay_path(self.system, &mut self.evaluator.store, &self.symmetry, initial, path)?
        else {
            return Ok(None);
        };
        self.model.record_final_state(path, &states);
        Ok(Some(
            states.iter().map(|state| crate::theory::system::format_single_line(&self.system.module, state)).collect(),
        ))
    }

    fn required_scale(&self) -> Option<i64> {
        self.evaluator.required_scale
    }
}

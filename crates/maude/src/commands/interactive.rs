//! Interactive stepping through any system (the `walk` command).

use std::fmt::Write;

use rand::SeedableRng;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_core::system::{RandomGenerator, StepBuffer, Stepper, System};
use tickwright_core::time::Time;
use tickwright_maude_syntax::Tokens;

use super::Session;
use super::rewriting::build_program;
use crate::theory::system::TheorySystem;
use crate::theory::tick::TimedSignature;

pub const HELP: &str = "\
  N         take step N; with several outcomes, N.M takes one and N alone draws one
  back [N]  undo one step, or N
  steps     list the steps again
  path      show the steps taken so far
  reset     go back to the start
  quit      end the walk
";

/// A system, and the state from which to walk it.
pub struct WalkStart {
    pub system: Box<dyn System>,
    pub state: Vec<u8>,
}

struct HistoryEntry {
    state: Vec<u8>,
    time: Time,
    /// The label of the step that led here.
    label: String,
}

pub struct InteractiveStepper<'a> {
    system: &'a dyn System,
    stepper: Box<dyn Stepper + 'a>,
    /// The states from the initial one to the current one.
    path: Vec<HistoryEntry>,
    random: RandomGenerator,
}

impl<'a> InteractiveStepper<'a> {
    pub fn new(system: &'a dyn System, state: &[u8]) -> Result<InteractiveStepper<'a>> {
        let path = vec![HistoryEntry { state: state.to_vec(), time: Time::ZERO, label: "start".into() }];
        Ok(InteractiveStepper {
            system,
            stepper: system.create_stepper()?,
            path,
            random: RandomGenerator::seed_from_u64(0),
        })
    }

    /// Executes one input line, and returns the text to display. `None` ends the session.
    pub fn execute_line(&mut self, line: &str) -> Result<Option<String>> {
        let tokens: Vec<&str> = line.trim_end().trim_end_matches('.').split_whitespace().collect();
        match tokens[..] {
            ["quit" | "q" | "exit"] => return Ok(None),
            ["help" | "?"] => return Ok(Some(HELP.to_owned())),
            ["path"] => return self.format_path().map(Some),
            [] | ["steps" | "list"] => {}
            ["reset"] => self.path.truncate(1),
            ["back"] => self.undo_steps(1)?,
            ["back", count] if let Ok(count) = count.parse() => self.undo_steps(count)?,
            [choice] | ["take", choice] if choice.starts_with(|c: char| c.is_ascii_digit()) => {
                self.take_step(choice)?
            }
            _ => {
                return Err(Error::input(format!("`{}` is not a walk command", line.trim()))
                    .help("`help` lists what you can do"));
            }
        }
        self.format_steps().map(Some)
    }

    fn current_entry(&self) -> &HistoryEntry {
        &self.path[self.path.len() - 1]
    }

    fn undo_steps(&mut self, count: usize) -> Result<()> {
        if count >= self.path.len() {
            return Err(Error::input(format!(
                "cannot go back by {count}: the walk is at step {}",
                self.path.len() - 1
            )));
        }
        self.path.truncate(self.path.len() - count);
        Ok(())
    }

    fn generate_steps(&mut self) -> Result<StepBuffer> {
        let mut steps = StepBuffer::default();
        self.stepper.load(&self.path[self.path.len() - 1].state)?;
        self.stepper.append_steps(&mut steps)?;
        Ok(steps)
    }

    fn take_step(&mut self, choice: &str) -> Result<()> {
        let steps = self.generate_steps()?;
        let index = |text: &str| text.parse::<usize>().ok()?.checked_sub(1);
        let (step, outcome) = choice.split_once('.').map_or((choice, None), |(step, outcome)| (step, Some(outcome)));
        let missing = || Error::input(format!("there is no step {choice}"));
        let step = index(step).and_then(|index| steps.iter().nth(index)).ok_or_else(missing)?;
        let outcome = match outcome {
            Some(outcome) => index(outcome).and_then(|index| step.outcomes().nth(index)).ok_or_else(missing)?,
            None => step.sample_outcome(&mut self.random),
        };
        let (time, label) = (&self.current_entry().time + outcome.duration, self.system.label_name(step.label));
        self.path.push(HistoryEntry { state: outcome.state.to_vec(), time, label });
        Ok(())
    }

    /// The current state and its steps.
    pub fn format_steps(&mut self) -> Result<String> {
        let steps = self.generate_steps()?;
        let state = self.stepper.describe_state()?;
        let mut text = format!("step {}, time {}: {state}\n", self.path.len() - 1, self.current_entry().time);
        if steps.is_empty() {
            text += if self.stepper.is_final() { "  no step: the model has finished\n" } else { "  no step\n" };
        }
        for (number, step) in (1..).zip(steps.iter()) {
            let label = self.system.label_name(step.label);
            for (part, outcome) in (1..).zip(step.outcomes()) {
                _ = match step.outcomes().len() {
                    1 => write!(text, "  {number}  [{label}]"),
                    _ => write!(text, "  {number}.{part}  [{label}] with probability {}", outcome.probability),
                };
                if !outcome.duration.is_zero() {
                    _ = write!(text, " in time {}", outcome.duration);
                }
                self.stepper.load(outcome.state)?;
                _ = writeln!(text, " -> {}", self.stepper.describe_state()?);
            }
        }
        Ok(text)
    }

    fn format_path(&mut self) -> Result<String> {
        let lines = self.path.iter().enumerate().map(|(number, HistoryEntry { state, time, label })| {
            self.stepper.load(state)?;
            Ok(format!("step {number}, time {time} [{label}]: {}\n", self.stepper.describe_state()?))
        });
        lines.collect()
    }
}

impl Session {
    pub(super) fn start_walk(&mut self, tokens: &Tokens) -> Result<WalkStart> {
        let (module, tokens) = self.parse_target_module(tokens, true)?;
        let term = module.parse_term(&tokens, None)?;
        let (theory, term) = match TimedSignature::from_module(&module) {
            Some(clock) => (self.apply_tick_mode(clock)?, self.strip_timestamp(&module, clock, &term)?.0),
            None => ((**module.theory()).clone(), term),
        };
        let mut system = TheorySystem::with_name_labels(&module, build_program(&module, theory.into()), &self.limits);
        Ok(WalkStart { state: system.space.encode_initial_state(&term)?, system: Box::new(system) })
    }
}

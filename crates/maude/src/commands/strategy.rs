//! `srewrite` and `dsrewrite`.

use std::sync::Arc;

use tickwright_core::diagnostic::Result;
use tickwright_maude_syntax::{Module, Tokens};
use tickwright_rewrite::{Engine, SearchOrder, StrategyProgram, StrategySearch};
use tickwright_term::strategy::Strategy;
use tickwright_term::syntax::{Term, TermView};

use super::arguments::Bounds;
use super::output::Stopwatch;
use super::{Continuation, Session};

/// An execution that `continue` can resume.
pub(crate) struct StrategyContinuation {
    module: Arc<Module>,
    engine: Engine,
    program: StrategyProgram,
    search: StrategySearch,
    reported_count: u64,
}

/// Parses `term using strategy`. The error is that of the first `using`.
fn parse_subject_and_strategy(module: &Module, tokens: &Tokens) -> Result<(Term, Strategy)> {
    let parses = tokens.find_positions(&["using"]).into_iter().map(|position| {
        Ok((module.parse_term(&tokens.slice(..position), None)?, module.parse_strategy(&tokens.slice(position + 1..))?))
    });
    itertools::Itertools::find_or_first(parses, Result::is_ok)
        .unwrap_or_else(|| Err(tokens.span().error("expected a term, `using` and a strategy")))
}

impl Session {
    pub(super) fn execute_strategy(&mut self, tokens: &Tokens, order: SearchOrder) -> Result<()> {
        let (bounds, tokens) = Bounds::parse_prefix(tokens, false);
        let (module, tokens) = self.parse_target_module(&tokens, true)?;
        let (subject, strategy) = parse_subject_and_strategy(&module, &tokens)?;
        let subject = self.normalize_term(&module, &subject)?;
        let name = if order == SearchOrder::Fair { "srewrite" } else { "dsrewrite" };
        let text = module.print_strategy(&strategy, self.options.printing)?;
        self.echo_command(|| {
            format!("{name} {bounds}in {} : {} using {text} .", module.name(), self.format_term(&module, &subject))
        })?;
        self.continuation = None;
        let rewrite_program = self.get_or_create_engine(&module)?.program.clone();
        self.start_profile(&module, &rewrite_program);
        let mut engine = self.create_engine(&module, &rewrite_program)?;
        let mut program = StrategyProgram::new(&engine, module.collect_strategy_definitions()?.into());
        let search = StrategySearch::new(&mut engine, program.add_strategy(&strategy), &subject, order)?;
        self.show_strategy_solutions(
            Box::new(StrategyContinuation { module, engine, program, search, reported_count: 0 }),
            bounds.first,
        )
    }

    pub(super) fn show_strategy_solutions(
        &mut self,
        mut execution: Box<StrategyContinuation>,
        max_count: Option<u64>,
    ) -> Result<()> {
        let (StrategyContinuation { module, engine, program, search, reported_count }, stopwatch) =
            (&mut *execution, Stopwatch::start());
        for _ in 0..max_count.unwrap_or(u64::MAX) {
            let Some(solution) = search.find_next_solution(engine, program)? else {
                writeln!(self.out, "\n{}", if *reported_count == 0 { "No solution." } else { "No more solutions." })?;
                return self.write_stats("", &stopwatch, engine.rewrite_count());
            };
            *reported_count += 1;
            writeln!(self.out, "\nSolution {reported_count}")?;
            self.write_stats("", &stopwatch, engine.rewrite_count())?;
            write!(self.out, "result {}: ", module.print_sort(engine.view_term(&solution).sort()))?;
            self.write_term(module, engine.view_term(&solution))?;
            // Flush the first 100 solutions immediately, and buffer the rest.
            if *reported_count <= 100 {
                self.out.flush()?;
            }
        }
        self.continuation = Some(Continuation::Strategy(execution));
        Ok(())
    }
}

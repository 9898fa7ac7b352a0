//! Compiles the statements of one method to instructions.

use fixedbitset::FixedBitSet;
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::stack::ensure_stack;

use super::builtins::Builtin;
use super::names::{Names, strip_qualifier};
use super::program::{Expr, Instruction, Method, Op, Pattern, Place, Program, Site};
use super::scope::Scope;
use super::syntax::{self, CallKind, Guard, Statement, StatementKind, Term, TermKind};
use super::value::Value;

/// Each instruction keeps a bit for each variable.
const MAX_VARIABLES: usize = 20_000;

const NULL_EXPR: Expr = Expr::Value(Value::Null);

pub(crate) struct MethodCompiler<'p, 'a> {
    program: &'p mut Program,
    scope: Scope<'a>,
    names: &'a Names,
    variables: Vec<String>,
    first: usize,
    /// The current statement executes at most once in the program.
    runs_once: bool,
}

impl<'p, 'a> MethodCompiler<'p, 'a> {
    fn new(program: &'p mut Program, scope: Scope<'a>, names: &'a Names) -> MethodCompiler<'p, 'a> {
        MethodCompiler { first: program.code.len(), program, scope, names, variables: Vec::new(), runs_once: false }
    }

    pub(crate) fn main(program: &'p mut Program, scope: Scope<'a>, names: &'a Names, block: &Statement) -> Result<()> {
        let mut body = MethodCompiler { runs_once: true, ..MethodCompiler::new(program, scope, names) };
        body.compile_statement(block)?;
        body.finish_method("block", &block.span);
        Ok(())
    }

    /// Sets the fields, runs the init block, and calls `run`.
    pub(crate) fn compile_initializer(
        program: &'p mut Program,
        scope: Scope<'a>,
        names: &'a Names,
        class: &syntax::Class,
    ) -> Result<()> {
        let mut body = MethodCompiler::new(program, scope, names);
        for (field, (name, value)) in (class.parameters.len()..).zip(&class.fields) {
            let value = value.as_ref().map_or(Ok(NULL_EXPR), |value| body.scope.compile_expression(value))?;
            body.emit_op(Op::Assign(Place::Field(field), value), name);
        }
        class.init.iter().try_for_each(|block| body.compile_statement(block))?;
        if let Some(run) = class.methods.iter().find(|it| it.name.text() == "run" && it.parameters.is_empty()) {
            let (selector, arguments) = (body.resolve_selector(&run.name, 0)?, Vec::new());
            let call = Op::Call { target: Expr::This, selector, arguments, into: Place::Discard, synchronous: false };
            body.emit_op(call, &run.name);
        }
        body.finish_method("new", &class.name);
        Ok(())
    }

    pub(crate) fn compile_method(
        program: &'p mut Program,
        scope: Scope<'a>,
        names: &'a Names,
        method: &syntax::Method,
    ) -> Result<()> {
        let mut body = MethodCompiler::new(program, scope, names);
        for name in &method.parameters {
            body.declare_local(name)?;
        }
        body.compile_statement(&method.body)?;
        body.finish_method(method.name.text(), &method.body.span);
        Ok(())
    }

    fn finish_method(mut self, name: &str, span: &Span) {
        self.emit_op(Op::Return(NULL_EXPR), &span.slice(span.text().len()..span.text().len()));
        let (program, name) = (self.program, name.to_owned());
        program.largest_literal = program.largest_literal.max(self.scope.largest_literal);
        program.methods.push(Method { name, code: self.first..program.code.len(), variables: self.variables });
        program.find_live_variables(program.methods.len() - 1);
    }

    fn emit_op(&mut self, op: Op, span: &Span) -> usize {
        let (method, live, place) = (self.program.methods.len(), FixedBitSet::new(), Default::default());
        self.program.code.push(Instruction { op, method, span: span.clone(), live, location: place });
        self.program.code.len() - 1
    }

    /// Patches the jump at `address` to target the next instruction.
    fn patch_jump(&mut self, address: usize) {
        let here = self.program.code.len();
        if let Op::Jump(target) | Op::Branch { otherwise: target, .. } | Op::Match { otherwise: target, .. } =
            &mut self.program.code[address].op
        {
            *target = here;
        }
    }

    fn allocate_slot(&mut self, name: &str, span: &Span) -> Result<usize> {
        if self.variables.len() == MAX_VARIABLES {
            return Err(span.error(format!("this method has more than {MAX_VARIABLES} variables")));
        }
        self.variables.push(name.to_owned());
        Ok(self.variables.len() - 1)
    }

    fn allocate_temporary(&mut self, span: &Span) -> Result<Place> {
        self.allocate_slot("", span).map(Place::Local)
    }

    fn declare_local(&mut self, name: &Span) -> Result<Place> {
        let slot = self.allocate_slot(name.text(), name)?;
        self.scope.locals.push((name.text().to_owned(), slot));
        Ok(Place::Local(slot))
    }

    fn with_scope<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (outer, runs_once) = (self.scope.locals.len(), self.runs_once);
        let result = ensure_stack(|| work(self));
        self.scope.locals.truncate(outer);
        self.runs_once = runs_once;
        result
    }

    fn compile_statement(&mut self, Statement { span, kind: action }: &Statement) -> Result<()> {
        match action {
            StatementKind::Block(inner) => {
                self.with_scope(|body| inner.iter().try_for_each(|each| body.compile_statement(each)))?
            }
            StatementKind::Declare(name, value) => {
                let slot = self.allocate_slot(name.text(), name)?;
                match value {
                    Some(value) => self.compile_assignment(Place::Local(slot), value, span)?,
                    None => _ = self.emit_op(Op::Assign(Place::Local(slot), NULL_EXPR), span),
                }
                self.scope.locals.push((name.text().to_owned(), slot));
            }
            StatementKind::Assign(target, value) => match self.scope.compile_expression(target)? {
                Expr::Read(place) => self.compile_assignment(place, value, span)?,
                _ => return Err(target.span.error("expected a variable or a field")),
            },
            StatementKind::Evaluate(term) => self.compile_assignment(Place::Discard, term, span)?,
            StatementKind::If(test, then, otherwise) => {
                let branch = self.emit_branch(test)?;
                self.with_scope(|body| body.compile_statement(then))?;
                let exit = self.emit_op(Op::Jump(0), span);
                self.patch_jump(branch);
                otherwise.iter().try_for_each(|otherwise| self.with_scope(|body| body.compile_statement(otherwise)))?;
                self.patch_jump(exit);
            }
            StatementKind::While(test, inner) => {
                let head = self.emit_branch(test)?;
                self.compile_loop_body(head, inner, span)?;
            }
            StatementKind::Foreach { item, index, list, body } => {
                self.with_scope(|this| this.compile_foreach(item, index.as_ref(), list, body, span))?;
            }
            StatementKind::Switch(subject, arms) => self.compile_switch(subject, arms, span)?,
            StatementKind::Await(guards) => self.compile_await(guards, span)?,
            StatementKind::Suspend => _ = self.emit_op(Op::Suspend, span),
            StatementKind::Duration => _ = self.emit_op(Op::Elapse, span),
            StatementKind::Return(term) => {
                let result = self.allocate_temporary(span)?;
                self.compile_assignment(result, term, span)?;
                self.emit_op(Op::Return(Expr::Read(result)), span);
            }
            StatementKind::Assert(test) => {
                let (branch, exit) = (self.emit_branch(test)?, self.emit_op(Op::Jump(0), span));
                self.patch_jump(branch);
                self.emit_op(Op::Throw, span);
                self.patch_jump(exit);
            }
            StatementKind::Throw => _ = self.emit_op(Op::Throw, span),
        }
        Ok(())
    }

    fn emit_branch(&mut self, test: &Term) -> Result<usize> {
        let branch = Op::Branch { test: self.scope.compile_expression(test)?, otherwise: 0 };
        Ok(self.emit_op(branch, &test.span))
    }

    /// The body of a loop whose test is at `head`.
    fn compile_loop_body(&mut self, head: usize, inner: &Statement, span: &Span) -> Result<()> {
        self.with_scope(|body| {
            body.runs_once = false;
            body.compile_statement(inner)
        })?;
        self.emit_op(Op::Jump(head), span);
        self.patch_jump(head);
        Ok(())
    }

    fn compile_foreach(
        &mut self,
        item: &Span,
        index: Option<&Span>,
        list: &Term,
        inner: &Statement,
        span: &Span,
    ) -> Result<()> {
        let (remaining, list) = (self.allocate_temporary(span)?, self.scope.compile_expression(list)?);
        self.emit_op(Op::Assign(remaining, list), span);
        let index = index.map(|index| self.declare_local(index)).transpose()?;
        index
            .into_iter()
            .for_each(|index| _ = self.emit_op(Op::Assign(index, Expr::Value(Value::from_integer(-1))), span));
        let (first, _, rest) = (self.variables.len(), self.declare_local(item)?, self.allocate_temporary(span)?);
        let pattern = Pattern::Construct(self.scope.get_library_constructor("Cons"), vec![Pattern::Bind; 2]);
        let head = self
            .emit_op(Op::Match { subject: Expr::Read(remaining), pattern, into: first..first + 2, otherwise: 0 }, span);
        self.emit_op(Op::Assign(remaining, Expr::Read(rest)), span);
        if let Some(index) = index {
            let next =
                Expr::Builtin(Builtin::Add, vec![Expr::Read(index), Expr::Value(Value::from_integer(1))], span.clone());
            self.emit_op(Op::Assign(index, next), span);
        }
        self.compile_loop_body(head, inner, span)
    }

    fn compile_switch(&mut self, subject: &Term, arms: &[(syntax::Pattern, Statement)], span: &Span) -> Result<()> {
        let (value, mut exits) = (self.allocate_temporary(span)?, Vec::new());
        self.compile_assignment(value, subject, span)?;
        for (pattern, statement) in arms {
            self.with_scope(|body| {
                let (pattern, first) = (body.scope.compile_pattern(pattern)?, body.variables.len());
                for name in std::mem::take(&mut body.scope.bound) {
                    let slot = body.allocate_slot(&name, span)?;
                    body.scope.locals.push((name, slot));
                }
                let into = first..body.variables.len();
                let test = body.emit_op(Op::Match { subject: Expr::Read(value), pattern, into, otherwise: 0 }, span);
                body.compile_statement(statement)?;
                exits.push(body.emit_op(Op::Jump(0), span));
                body.patch_jump(test);
                Ok(())
            })?;
        }
        self.emit_op(Op::Throw, span);
        exits.into_iter().for_each(|exit| self.patch_jump(exit));
        Ok(())
    }

    fn compile_await(&mut self, guards: &[Guard], span: &Span) -> Result<()> {
        let (mut futures, mut tests) = (Vec::new(), Vec::new());
        for guard in guards {
            match guard {
                Guard::Future(future) => futures.push(self.scope.compile_expression(future)?),
                Guard::Test(test) => tests.push(self.scope.compile_expression(test)?),
                Guard::Time => [Op::Suspend, Op::Elapse].into_iter().for_each(|op| _ = self.emit_op(op, span)),
            }
        }
        let wait = Op::Await { futures, tests };
        if wait.is_conditional() {
            // A scheduling point: other tasks may run first even if the guard holds now.
            self.emit_op(Op::Suspend, span);
        }
        self.emit_op(wait, span);
        Ok(())
    }

    fn resolve_selector(&self, name: &Span, arguments: usize) -> Result<usize> {
        let selectors = &self.program.selectors;
        selectors.get_index_of(&(name.text().to_owned(), arguments)).ok_or_else(|| {
            match selectors.iter().find(|(other, _)| other == name.text()) {
                Some((other, expected)) => name.error(format!("`{other}` takes {expected} arguments, not {arguments}")),
                None => (name.error(format!("there is no method named `{}`", name.text())))
                    .suggest(name.text(), selectors.iter().map(|(other, _)| other)),
            }
        })
    }

    fn compile_assignment(&mut self, into: Place, term: &Term, span: &Span) -> Result<()> {
        let op = match &term.kind {
            TermKind::Group(inner) => return ensure_stack(|| self.compile_assignment(into, inner, span)),
            TermKind::New { class, local, arguments } => {
                let given = [0, arguments.len()];
                if ["DeploymentComponent", "CloudProvider"].contains(&strip_qualifier(class))
                    && !self.names.classes.0.contains_key(strip_qualifier(class))
                {
                    return Err(class.error("deployment components are not supported"));
                }
                let found = self.names.resolve_name(&self.names.classes, self.scope.module, class, given, "class")?;
                let variable = match into {
                    Place::Local(slot) => Some(self.variables[slot].as_str()),
                    Place::Field(field) => self.scope.fields.map(|fields| fields[field].as_str()),
                    Place::Discard => None,
                };
                let name = variable.filter(|name| !name.is_empty()).unwrap_or(strip_qualifier(class)).to_owned();
                self.program.sites.push(Site { name, class: found.index, local: *local, is_singleton: self.runs_once });
                Op::New {
                    site: self.program.sites.len() as u32 - 1,
                    arguments: self.scope.compile_all(arguments)?,
                    into,
                }
            }
            TermKind::Call { target, method, arguments, call_kind } => {
                let (target, selector) =
                    (self.scope.compile_expression(target)?, self.resolve_selector(method, arguments.len())?);
                let (arguments, synchronous) =
                    (self.scope.compile_all(arguments)?, *call_kind == CallKind::Synchronous);
                if *call_kind == CallKind::Asynchronous {
                    Op::Call { target, selector, arguments, into, synchronous }
                } else {
                    let future = self.allocate_temporary(span)?;
                    self.emit_op(Op::Call { target, selector, arguments, into: future, synchronous }, span);
                    if !synchronous {
                        self.emit_op(Op::Await { futures: vec![Expr::Read(future)], tests: Vec::new() }, span);
                    }
                    Op::Get { future: Expr::Read(future), into }
                }
            }
            TermKind::Get(future) => Op::Get { future: self.scope.compile_expression(future)?, into },
            _ => Op::Assign(into, self.scope.compile_expression(term)?),
        };
        self.emit_op(op, span);
        Ok(())
    }
}

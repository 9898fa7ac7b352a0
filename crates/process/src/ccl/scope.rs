//! Resolves the names in Clojure expressions.

use std::sync::Arc;

use tickwright_core::diagnostic::{Error, Result, Span};

use super::builtin::BUILTINS;
use super::expression::Expr;
use super::program::{Binding, Program};
use super::queue::Operation;
use super::reader::{Form, FormKind};
use super::value::Value;

/// The forms that may skip or repeat some of their parts.
pub(crate) const CONTROL_FORMS: [&str; 10] =
    ["if", "if-not", "when", "when-not", "cond", "case", "and", "or", "let", "loop"];

/// Callback that compiles context-specific calls, such as a queue operation.
pub(crate) type ContextHook<'a> = &'a mut dyn FnMut(&Program, &Form) -> Result<Option<Expr>>;

pub(crate) struct Scope<'a> {
    program: &'a mut Program,
    nlist: Option<usize>,
    context_hook: Option<ContextHook<'a>>,
    bound: Vec<String>,
}

impl Program {
    pub(crate) fn make_unknown_error(&self, name: &Span, expectation: &str) -> Error {
        let candidates = self.names.keys().map(String::as_str).chain(BUILTINS.iter().map(|builtin| builtin.name));
        let candidates = candidates.chain(["println", "q-get", "q-put", "q-peek", "q-try-put", "q-size", "q-capacity"]);
        let error = name.error(format!("there is no {expectation} named `{}`", name.text()));
        error.suggest(name.text(), candidates.filter(|candidates| *candidates != name.text()))
    }

    pub(crate) fn resolve_queue(&self, name: &Span) -> Result<usize> {
        match self.names.get(name.text()) {
            Some(Binding::Queue(queue)) => Ok(*queue),
            _ => Err(self.make_unknown_error(name, "queue")),
        }
    }

    pub(crate) fn is_queue_call(&self, head: &Form) -> bool {
        head.as_symbol().is_some_and(|name| {
            Operation::from_symbol(name).is_some() || matches!(self.names.get(name), Some(Binding::Wrapper(..)))
        })
    }

    fn intern_literal(&mut self, text: &str) -> Arc<str> {
        let index = self.literals.insert_full(text.into()).0;
        self.literals[index].clone()
    }
}

pub(crate) fn check_arity(call: &Form, actual: usize, min_arity: usize, max_arity: usize) -> Result<()> {
    let (bound, expected) = match actual {
        _ if (min_arity..=max_arity).contains(&actual) => return Ok(()),
        _ if min_arity == max_arity => ("", max_arity),
        _ if actual < min_arity => ("at least ", min_arity),
        _ => ("at most ", max_arity),
    };
    let name = call.as_call().map_or(call, |(head, _)| head).span.text();
    let plural = if expected == 1 { "" } else { "s" };
    Err(call.span.error(format!("`{name}` takes {bound}{expected} argument{plural}, not {actual}")))
}

pub(crate) fn split_pairs<'f>(parent: &Form, forms: &'f [Form], expectation: &str) -> Result<&'f [[Form; 2]]> {
    match forms.as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(parent.span.error(format!("expected pairs of {expectation}"))),
    }
}

impl<'a> Scope<'a> {
    pub(crate) fn new(program: &'a mut Program) -> Scope<'a> {
        Scope { program, nlist: None, context_hook: None, bound: Vec::new() }
    }

    pub(crate) fn with_context(
        program: &'a mut Program,
        nlist: Option<usize>,
        context_hook: ContextHook<'a>,
    ) -> Scope<'a> {
        Scope { program, nlist, context_hook: Some(context_hook), bound: Vec::new() }
    }

    pub(crate) fn compile_function(mut self, parameters: &[Form], body: &[Form]) -> Result<Expr> {
        for parameter in parameters {
            self.bind_name(parameter)?;
        }
        self.compile_sequence(body, Some(parameters.len()))
    }

    pub(crate) fn compile_expression(&mut self, form: &Form) -> Result<Expr> {
        self.compile_form(form, None)
    }

    fn bind_name(&mut self, name: &Form) -> Result<()> {
        if name.expect_name()? == "&" {
            return Err(name.span.error("a variable number of arguments is not supported"));
        }
        self.bound.push(name.span.text().to_owned());
        Ok(())
    }

    fn compile_all(&mut self, forms: &[Form]) -> Result<Vec<Expr>> {
        forms.iter().map(|form| self.compile_expression(form)).collect()
    }

    fn compile_with_tail(&mut self, forms: &[Form], recur_arity: Option<usize>) -> Result<Vec<Expr>> {
        forms
            .iter()
            .enumerate()
            .map(|(index, form)| self.compile_form(form, recur_arity.filter(|_| index + 1 == forms.len())))
            .collect()
    }

    fn compile_sequence(&mut self, forms: &[Form], recur_arity: Option<usize>) -> Result<Expr> {
        self.compile_with_tail(forms, recur_arity).map(Expr::Do)
    }

    /// `recur_arity` is the argument count of a `recur` in this position, or `None` outside tail position.
    fn compile_form(&mut self, form: &Form, recur_arity: Option<usize>) -> Result<Expr> {
        Ok(match &form.kind {
            FormKind::Number(number) => Expr::Value(Value::Number(number.clone())),
            FormKind::Text(text) => Expr::Value(Value::Text(self.program.intern_literal(text))),
            FormKind::Keyword => {
                let name = form.as_keyword().unwrap_or_default();
                let slot = self.nlist.and_then(|nlist| {
                    self.program.nlists[nlist].variables.iter().position(|candidates| candidates == name)
                });
                slot.map_or_else(|| Expr::Value(Value::Keyword(self.program.intern_literal(name))), Expr::Local)
            }
            FormKind::Symbol => self.resolve_variable(&form.span)?,
            FormKind::Vector(items) => self.compile_builtin("vector", form, items)?,
            FormKind::List(items) => match &items[..] {
                [] => Expr::Value(Value::List([].into())),
                // The notation puts brackets round conditions and variables: `(true)`, `(:y)`.
                [only] if only.as_symbol().is_none() || self.resolve_variable(&only.span).is_ok() => {
                    self.compile_form(only, recur_arity)?
                }
                [head, arguments @ ..] => self.compile_call(form, head, arguments, recur_arity)?,
            },
        })
    }

    fn resolve_variable(&self, name: &Span) -> Result<Expr> {
        if let Some(slot) = self.bound.iter().rposition(|bound| bound == name.text()) {
            return Ok(Expr::Bound(slot));
        }
        match (name.text(), self.program.names.get(name.text())) {
            ("nil", _) => Ok(Expr::Value(Value::Nil)),
            (word @ ("true" | "false"), _) => Ok(Expr::Value(Value::Bool(word == "true"))),
            (_, Some(Binding::Constant(value))) => Ok(Expr::Value(value.clone())),
            _ => Err(self.program.make_unknown_error(name, "value")),
        }
    }

    fn compile_builtin(&mut self, name: &str, form: &Form, arguments: &[Form]) -> Result<Expr> {
        let Some(builtin) = BUILTINS.iter().find(|builtin| builtin.name == name) else {
            return Err(self
                .program
                .make_unknown_error(&form.as_call().map_or(form, |(head, _)| head).span, "function"));
        };
        check_arity(form, arguments.len(), builtin.min_arity, builtin.max_arity)?;
        Ok(Expr::Builtin(builtin, self.compile_all(arguments)?, form.span.clone()))
    }

    fn compile_call(
        &mut self,
        form: &Form,
        head: &Form,
        arguments: &[Form],
        recur_arity: Option<usize>,
    ) -> Result<Expr> {
        let name = head.expect_name()?;
        if let Some(context_hook) = &mut self.context_hook
            && let Some(expression) = context_hook(self.program, form)?
        {
            return Ok(expression);
        }
        if let Some(&Binding::Function { index, .. }) = self.program.names.get(name) {
            let expected = self.program.functions[index].parameters;
            check_arity(form, arguments.len(), expected, expected)?;
            return Ok(Expr::Call(index, self.compile_all(arguments)?, form.span.clone()));
        }
        if self.program.is_queue_call(head) {
            let error = form.span.error(
                "a queue operation is a step, so it is not allowed in a function or in `if`, `and`, `or` or `let`",
            );
            return Err(error.help("bind its result in the nlist first: `(:x (q-get queue))`"));
        }
        let count = |min_arity, max_arity| check_arity(form, arguments.len(), min_arity, max_arity);
        Ok(match name {
            "do" => self.compile_sequence(arguments, recur_arity)?,
            "and" | "or" => Expr::ShortCircuit(name == "or", self.compile_with_tail(arguments, recur_arity)?),
            "println" | "print" | "prn" => Expr::Print(self.compile_all(arguments)?),
            "if" | "if-not" | "when" | "when-not" => {
                let two_armed = name.starts_with("if");
                if two_armed { count(2, 3) } else { count(1, usize::MAX) }?;
                let (then, otherwise) = arguments[1..].split_at(if two_armed { 1 } else { arguments.len() - 1 });
                let (then, otherwise) = if name.ends_with("-not") { (otherwise, then) } else { (then, otherwise) };
                let first = (self.compile_expression(&arguments[0])?, self.compile_sequence(then, recur_arity)?);
                Expr::Cond(vec![
                    first,
                    (Expr::Value(Value::Bool(true)), self.compile_sequence(otherwise, recur_arity)?),
                ])
            }
            "cond" => {
                let arms = split_pairs(form, arguments, "a test and a result")?.iter();
                Expr::Cond(
                    arms.map(|[test, result]| {
                        Ok((self.compile_expression(test)?, self.compile_form(result, recur_arity)?))
                    })
                    .collect::<Result<_>>()?,
                )
            }
            "case" => {
                count(1, usize::MAX)?;
                let (arms, default) = arguments[1..].as_chunks();
                let subject = Box::new(self.compile_expression(&arguments[0])?);
                let arms = arms
                    .iter()
                    .map(|[constant, result]| {
                        Ok((self.compile_expression(constant)?, self.compile_form(result, recur_arity)?))
                    })
                    .collect::<Result<_>>()?;
                let default =
                    default.first().map(|default| self.compile_form(default, recur_arity).map(Box::new)).transpose()?;
                Expr::Case { subject, arms, default, span: form.span.clone() }
            }
            "let" | "loop" => {
                count(1, usize::MAX)?;
                let (outer, mut values) = (self.bound.len(), Vec::new());
                for [name, value] in split_pairs(&arguments[0], arguments[0].expect_vector()?, "a name and a value")? {
                    values.push(self.compile_expression(value)?);
                    self.bind_name(name)?;
                }
                let is_loop = name == "loop";
                let body = Box::new(
                    self.compile_sequence(&arguments[1..], if is_loop { Some(values.len()) } else { recur_arity })?,
                );
                self.bound.truncate(outer);
                Expr::Let { values, body, is_loop }
            }
            "recur" => {
                let expected = recur_arity
                    .ok_or_else(|| form.span.error("`recur` must be in tail position of a function or loop"))?;
                count(expected, expected)?;
                Expr::Recur(self.compile_all(arguments)?, form.span.clone())
            }
            "rand" | "rand-int" | "rand-nth" => {
                return Err(head
                    .span
                    .error("functions must be pure")
                    .help("make a random choice in the nlist, with `??`"));
            }
            "list" => self.compile_builtin("vector", form, arguments)?,
            _ => self.compile_builtin(name, form, arguments)?,
        })
    }
}

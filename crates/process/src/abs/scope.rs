//! Resolves the names in pure expressions and patterns.

use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::stack::ensure_stack;
use tickwright_core::time::Time;

use super::builtins::Builtin;
use super::names::{LIBRARY, Names, strip_qualifier};
use super::program::{Callable, Expr, Pattern, Place};
use super::syntax::{self, Term, TermKind};
use super::value::Value;

/// Callback that compiles context-specific terms, or returns `None`.
pub(crate) type ContextHook<'a> = &'a mut dyn FnMut(&Term) -> Result<Option<Expr>>;

pub(crate) struct Scope<'a> {
    names: &'a Names,
    pub module: usize,
    /// The fields of `this`, if there is one.
    pub fields: Option<&'a [String]>,
    /// The method's variables that are in scope, with their slots.
    pub locals: Vec<(String, usize)>,
    pub bound: Vec<String>,
    /// The function being compiled and its index, if it has function parameters.
    pub higher_order: Option<(&'a syntax::Function, usize)>,
    pub context_hook: Option<ContextHook<'a>>,
    pub largest_literal: u64,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(names: &'a Names, module: usize) -> Scope<'a> {
        let (locals, bound) = Default::default();
        Scope { names, module, fields: None, locals, bound, higher_order: None, context_hook: None, largest_literal: 0 }
    }

    pub(crate) fn compile_all(&mut self, terms: &[Term]) -> Result<Vec<Expr>> {
        terms.iter().map(|term| self.compile_expression(term)).collect()
    }

    pub(crate) fn compile_expression(&mut self, term: &Term) -> Result<Expr> {
        if let Some(context_hook) = &mut self.context_hook
            && let Some(expression) = context_hook(term)?
        {
            return Ok(expression);
        }
        ensure_stack(|| self.compile_term(term))
    }

    fn compile_term(&mut self, term: &Term) -> Result<Expr> {
        Ok(match &term.kind {
            TermKind::Literal(value) => {
                if let Value::Number(Time::Integer(number)) = value {
                    self.largest_literal = self.largest_literal.max(number.unsigned_abs());
                }
                Expr::Value(value.clone())
            }
            TermKind::Variable => self.resolve_variable(&term.span).ok_or_else(|| {
                let in_scope = self.bound.iter().chain(self.locals.iter().map(|(name, _)| name));
                let error = term.span.error(format!("there is no variable named `{}`", term.span.text()));
                error.suggest(term.span.text(), in_scope.chain(self.fields.unwrap_or_default()))
            })?,
            TermKind::This if self.fields.is_some() => Expr::This,
            TermKind::This => return Err(term.span.error("`this` is valid only in a class")),
            TermKind::Group(inner) => self.compile_expression(inner)?,
            TermKind::Field(owner, name) => match self.compile_expression(owner)? {
                Expr::This => self.resolve_field(name).ok_or_else(|| {
                    let error = name.error(format!("there is no field named `{}`", name.text()));
                    error.suggest(name.text(), self.fields.unwrap_or_default())
                })?,
                _ => return Err(term.span.error("an object can read only its own fields")),
            },
            TermKind::Construct(name, arguments) => match self.resolve_constructor(name, arguments.len())? {
                constant if arguments.is_empty() => Expr::Value(Value::from_constructor(constant, [].into())),
                constructor => Expr::Construct(constructor, self.compile_all(arguments)?),
            },
            TermKind::Apply(name, arguments) => {
                let arguments = self.compile_all(arguments)?;
                self.compile_application(name, arguments)?
            }
            TermKind::CallHigherOrder(name, functions, arguments) => {
                let given = [functions.len(), arguments.len()];
                let function = self.names.resolve_name(&self.names.functions, self.module, name, given, "function")?;
                let functions =
                    functions.iter().map(|function| self.compile_callable(function)).collect::<Result<_>>()?;
                Expr::CallHigherOrder(function.index, functions, self.compile_all(arguments)?)
            }
            TermKind::ListLiteral(items) => self.compile_list(items)?,
            TermKind::Template(parts) => Expr::Builtin(Builtin::ToString, self.compile_all(parts)?, term.span.clone()),
            TermKind::If(parts) => Expr::If(self.compile_all(&parts[..])?),
            TermKind::Let(name, parts) => {
                let value = self.compile_expression(&parts[0])?;
                Expr::Let(vec![
                    value,
                    self.with_bindings(std::slice::from_ref(name), |scope| scope.compile_expression(&parts[1]))?,
                ])
            }
            TermKind::Case(subject, arms) => {
                let subject = Box::new(self.compile_expression(subject)?);
                let arms = arms.iter().map(|(pattern, result)| {
                    self.with_bindings(&[], |scope| {
                        Ok((scope.compile_pattern(pattern)?, scope.compile_expression(result)?))
                    })
                });
                Expr::Case(subject, arms.collect::<Result<_>>()?)
            }
            TermKind::Lambda(..) => {
                return Err(term.span.error("an anonymous function is allowed only in the function argument list"));
            }
            TermKind::New { .. } | TermKind::Call { .. } | TermKind::Get(_) => {
                let error = term.span.error("a call, `new` or `get` cannot be nested in an expression");
                return Err(error.help("assign it to a variable first"));
            }
        })
    }

    fn with_bindings<T>(&mut self, names: &[Span], callback: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.bound.len();
        self.bound.extend(names.iter().map(|name| name.text().to_owned()));
        let result = callback(self);
        self.bound.truncate(outer);
        result
    }

    fn resolve_field(&self, name: &Span) -> Option<Expr> {
        self.fields?.iter().position(|field| field == name.text()).map(|field| Expr::Read(Place::Field(field)))
    }

    fn resolve_variable(&self, name: &Span) -> Option<Expr> {
        let local = || self.locals.iter().rfind(|(local, _)| local == name.text());
        (self.bound.iter().rposition(|bound| bound == name.text()).map(Expr::Bound))
            .or_else(|| local().map(|(_, slot)| Expr::Read(Place::Local(*slot))))
            .or_else(|| self.resolve_field(name))
    }

    fn resolve_constructor(&self, name: &Span, arguments: usize) -> Result<u32> {
        Ok(self.names.resolve_name(&self.names.constructors, self.module, name, [0, arguments], "constructor")?.index
            as u32)
    }

    pub(crate) fn get_library_constructor(&self, name: &str) -> u32 {
        self.names.constructors.0[name][LIBRARY].index as u32
    }

    fn compile_list(&mut self, items: &[Term]) -> Result<Expr> {
        let (cons, nil) = (self.get_library_constructor("Cons"), self.get_library_constructor("Nil"));
        Ok(Expr::ListLiteral { cons, nil, items: self.compile_all(items)? })
    }

    fn find_function_parameter(&self, name: &Span) -> Option<usize> {
        self.higher_order?.0.function_parameters.iter().position(|given| given.text() == name.text())
    }

    fn compile_application(&self, name: &Span, arguments: Vec<Expr>) -> Result<Expr> {
        let (count, functions) = (arguments.len(), &self.names.functions);
        if let operator @ ("&&" | "||") = name.text() {
            return Ok(Expr::Logic { short_circuit_on: operator == "||", parts: arguments });
        }
        if let Some(given) = self.find_function_parameter(name) {
            return Ok(Expr::Invoke(given, arguments, name.clone()));
        }
        // A recursive call keeps the caller's function arguments.
        if let Some((function, index)) = self.higher_order
            && (function.name.text(), function.parameters.len()) == (name.text(), count)
        {
            return Ok(Expr::Apply(index, arguments));
        }
        let declared =
            self.names.find_declaration(functions, self.module, name, |it| [it.functions, it.parameters] == [0, count]);
        match Builtin::from_name(strip_qualifier(name), count) {
            Some(builtin) if declared.is_none_or(|it| self.module == LIBRARY && it.module != LIBRARY) => {
                Ok(Expr::Builtin(builtin, arguments, name.clone()))
            }
            _ => {
                let function = self.names.resolve_name(functions, self.module, name, [0, count], "function")?;
                Ok(Expr::Apply(function.index, arguments))
            }
        }
    }

    fn compile_callable(&mut self, term: &Term) -> Result<Callable> {
        match &term.kind {
            TermKind::Lambda(parameters, body) => {
                let body = self.with_bindings(parameters, |scope| scope.compile_expression(body))?;
                Ok(Callable::Lambda { parameters: parameters.len(), body })
            }
            TermKind::Variable if let Some(given) = self.find_function_parameter(&term.span) => {
                Ok(Callable::Parameter(given))
            }
            TermKind::Variable => {
                let declared =
                    self.names.find_declaration(&self.names.functions, self.module, &term.span, |it| it.functions == 0);
                let parameters = declared.map_or(1, |declared| declared.parameters);
                let arguments = (self.bound.len()..).take(parameters).map(Expr::Bound).collect();
                Ok(Callable::Lambda { parameters, body: self.compile_application(&term.span, arguments)? })
            }
            _ => Err(term.span.error("expected a function's name, or `(Type name) => result`")),
        }
    }

    /// Adds what the pattern binds to `bound`.
    pub(crate) fn compile_pattern(&mut self, pattern: &syntax::Pattern) -> Result<Pattern> {
        Ok(match pattern {
            syntax::Pattern::Any => Pattern::Any,
            syntax::Pattern::Literal(term) => Pattern::Equal(self.compile_expression(term)?),
            syntax::Pattern::Variable(name) => self.resolve_variable(name).map(Pattern::Equal).unwrap_or_else(|| {
                self.bound.push(name.text().to_owned());
                Pattern::Bind
            }),
            syntax::Pattern::Construct(name, parts) => Pattern::Construct(
                self.resolve_constructor(name, parts.len())?,
                parts.iter().map(|part| ensure_stack(|| self.compile_pattern(part))).collect::<Result<_>>()?,
            ),
        })
    }
}

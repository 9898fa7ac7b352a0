//! What a scenario adds to a theory: the values of its constants, and the weights of its rules.

use tickwright_core::config::{ConfigTable, ConfigValue, Value};
use tickwright_core::diagnostic::{Result, Span};
use tickwright_core::time::Time;
use tickwright_maude_syntax::{Module, Tokens};
use tickwright_term::literal::Literal;
use tickwright_term::signature::{SortId, SymbolId};
use tickwright_term::syntax::{Head, Term};
use tickwright_term::theory::{Attributes, Equation, Query, Rule, Theory};

use super::terms;

/// Replaces the equation of each constant that a parameter names.
pub(crate) fn assign_parameters(module: &Module, theory: &mut Theory, parameters: ConfigTable) -> Result<()> {
    for (name, setting) in parameters.entries {
        let symbol = find_constant(module, theory, &name)?;
        let constant = Term::new_application(module.signature(), symbol, Vec::new());
        let right = parse_parameter_value(module, &name, setting, constant.sort())?;
        theory.equations.retain(|equation| equation.left.pattern != constant);
        let attributes = Attributes { span: name, label: None, metadata: None, print: Vec::new(), nonexec: false };
        let left = Query { pattern: constant, conditions: Vec::new() };
        theory.equations.push(Equation { left, right, otherwise: false, attributes });
    }
    Ok(())
}

fn find_constant(module: &Module, theory: &Theory, name: &Span) -> Result<SymbolId> {
    let signature = module.signature();
    let is_settable = |id: &SymbolId| {
        let symbol = signature.symbol(*id);
        symbol.arguments.is_empty() && symbol.hook.is_none() && symbol.declarations.iter().all(|one| !one.constructor)
    };
    let defined = theory.equations.iter().filter_map(|equation| equation.left.pattern.symbol()).filter(is_settable);
    let named: Vec<SymbolId> = module.find_symbols(name.text()).into_iter().filter(is_settable).collect();
    match named[..] {
        [symbol] => Ok(symbol),
        [] => {
            let message = format!("unknown parameter `{}`: {} defines no such constant", name.text(), module.name());
            Err(name.error(message).suggest(name.text(), defined.map(|symbol| &signature.symbol(symbol).name)))
        }
        _ => Err(name.error(format!("{} has several constants named `{}`", module.name(), name.text()))),
    }
}

fn parse_parameter_value(module: &Module, name: &Span, setting: ConfigValue, sort: SortId) -> Result<Term> {
    let signature = module.signature();
    let is_text = matches!(setting.value, Value::Text);
    let text = setting.into_text()?;
    let number = Time::parse(text.text());
    let numbers =
        number.iter().flat_map(|number| [number.to_ratio().map(Literal::from), Literal::from_f64(number.to_f64())]);
    let is_bare_text = is_text && !text.text().starts_with('"');
    let literals = numbers.flatten().chain(is_bare_text.then(|| Literal::String(text.text().as_bytes().into())));
    let fits = |term: &Term| signature.is_subsort(term.sort(), sort);
    let literal = literals.filter_map(|literal| Term::new_literal(signature, literal)).find(fits);
    let parsed = Tokens::new(&text).and_then(|tokens| module.parse_term(&tokens, Some(signature.sort(sort).kind)));
    let sort_error =
        || text.error(format!("`{}` has the sort {}, and this value does not", name.text(), module.print_sort(sort)));
    match (literal, parsed) {
        (Some(literal), parsed) if number.is_some() || parsed.is_err() => Ok(literal),
        (_, Ok(term)) if !term.is_ground() => Err(text.error("a parameter cannot hold a variable")),
        // Reduction may lower the sort of a compound term.
        (_, Ok(term)) if fits(&term) || !term.arguments().is_empty() => Ok(term),
        (_, Err(error)) if number.is_none() => Err(error),
        _ => Err(sort_error()),
    }
}

/// Reads the weight of each rule whose `metadata` is a number, or a numeric term over the rule's variables.
pub(crate) fn assign_weights(module: &Module, theory: &mut Theory) -> Result<()> {
    for rule in theory.rules.iter_mut().filter(|rule| !rule.attributes.nonexec) {
        rule.weight =
            rule.attributes.metadata.as_deref().map(|text| parse_weight(module, rule, text)).transpose()?.flatten();
    }
    Ok(())
}

fn parse_weight(module: &Module, rule: &Rule, metadata: &str) -> Result<Option<Term>> {
    let signature = module.signature();
    let metadata = metadata.trim_matches('"').trim();
    let text = metadata.strip_prefix("weight").filter(|rest| rest.starts_with([' ', ':', '=']));
    let span = rule
        .attributes
        .span
        .with_unescaped_text(text.map_or(metadata, |rest| rest.trim_start_matches([' ', ':', '='])));
    if let Some(number) = Time::parse(span.text()) {
        let literal = Literal::from_f64(number.to_f64()).filter(|_| number >= Time::ZERO);
        let literal = literal.ok_or_else(|| span.error("a weight cannot be negative"))?;
        return Ok(Some(Term::new(Head::Literal(literal), Vec::new(), rule.right.sort())));
    }
    let numbers = [Literal::Integer(0.into()), Literal::Float(0.0.into())];
    let mut kinds =
        numbers.iter().filter_map(|number| Some(signature.sort(signature.compute_literal_sort(number)?).kind));
    let term = kinds.find_map(|kind| module.parse_term(&Tokens::new(&span).ok()?, Some(kind)).ok());
    let bound = terms::collect_bound_variables(&rule.left).unwrap_or_default();
    match term {
        Some(term) if !terms::is_covered(&term, &bound) => {
            Err(span.error("this weight has a variable that its rule does not bind"))
        }
        term => Ok(term),
    }
}

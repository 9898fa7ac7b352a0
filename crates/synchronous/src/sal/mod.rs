//! SAL, the textual form of the synchronous IR. Scenario conditions use its expression syntax.

pub(crate) mod condition;
mod lower;
mod read;
mod write;

use tickwright_core::diagnostic::Result;

pub(crate) use self::lower::lower_modules;
pub(crate) use self::read::{Module, parse_modules};
pub(crate) use self::write::write_module;
use super::expression_languages::arithmetic::lower_comparison;
use super::expression_languages::evaluate::{self, Context};
use super::expression_languages::syntax::{AstKind, AstNode};
use super::expression_languages::value::{Array, Type, Value};
use super::ir::expr::Expr;
use super::ir::{Domain, Sort};

fn make_typed_value(domain: &Domain, item: impl Into<Expr>) -> Value {
    let kind = match domain.sort {
        Sort::Boolean => Type::Boolean,
        Sort::Integer => Type::Integer,
        Sort::Real => Type::Double,
    };
    Array::from_scalar(kind, item).into()
}

/// In `mode = Off`, the name is one of that variable's values, whatever it means in other enumerations.
fn lower_enum_comparison(
    context: &mut dyn Context,
    syntax: &AstNode,
    domain_of: impl Fn(&str) -> Option<Domain>,
) -> Result<Option<Value>> {
    let AstKind::Binary(op @ ("==" | "!="), left, right) = &syntax.kind else { return Ok(None) };
    for (subject, name) in [(left, right), (right, left)] {
        let variable = match &subject.kind {
            AstKind::Unary("'", inner) => inner,
            AstKind::Call(_, inner) if inner.len() == 1 && subject.root_node().span.text() == "prev" => &inner[0],
            _ => subject,
        };
        let domain = variable.dotted_name().and_then(|path| domain_of(&path));
        let is_free = matches!(name.kind, AstKind::Name) && domain_of(name.span.text()).is_none();
        if let Some(value) = domain.filter(|_| is_free).and_then(|domain| domain.get_value(name.span.text())) {
            let test = lower_comparison(op, &evaluate::lower_scalar(context, subject)?, &value.into());
            return Ok(test.map(|test| make_typed_value(&Domain::BOOLEAN, test)));
        }
    }
    Ok(None)
}

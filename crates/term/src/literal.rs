//! Built-in data.

use std::sync::Arc;

use dashu_int::IBig;
use dashu_ratio::RBig;
use ordered_float::OrderedFloat;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// Stands for `0`, `s_^n(0)` or `- s_^n(0)`.
    Integer(IBig),
    /// Never an integer. The box keeps every node of a `Term` small.
    Ratio(Box<RBig>),
    /// Never NaN.
    Float(OrderedFloat<f64>),
    /// Maude's strings are bytes.
    String(Arc<[u8]>),
    /// Without its leading quote.
    Qid(Arc<str>),
}

impl From<RBig> for Literal {
    fn from(value: RBig) -> Literal {
        if value.is_int() { Literal::Integer(value.into_parts().0) } else { Literal::Ratio(Box::new(value)) }
    }
}

impl Literal {
    /// `None` for NaN. Negative zero becomes zero.
    #[inline]
    pub fn from_f64(value: f64) -> Option<Literal> {
        (!value.is_nan()).then_some(Literal::Float(OrderedFloat(value + 0.0)))
    }

    /// The value of an integer or a ratio.
    pub fn to_ratio(&self) -> Option<RBig> {
        match self {
            Literal::Integer(value) => Some(value.clone().into()),
            Literal::Ratio(value) => Some(RBig::clone(value)),
            _ => None,
        }
    }
}

/// The first `count` significant digits of a finite float, and the power of ten of the first.
pub(super) fn get_significant_digits(value: f64, count: usize) -> (String, i32) {
    let text = format!("{:.*e}", count - 1, value.abs());
    let (digits, exponent) = text.split_once('e').expect("scientific notation has an exponent");
    (digits.replace('.', ""), exponent.parse().expect("an exponent is a number"))
}

/// A float as Maude writes it: 17 significant digits, without the zeros at their end.
pub fn format_float(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    if value.is_infinite() {
        return format!("{sign}Infinity");
    }
    let (digits, exponent) = get_significant_digits(value, 17);
    let (first, rest) = digits.split_at(1);
    let rest = rest.trim_end_matches('0');
    if exponent == 0 { format!("{sign}{first}.{rest:0<1}") } else { format!("{sign}{first}.{rest:0<1}e{exponent:+}") }
}

/// Reads a float as Maude does. It needs a point or an exponent, or is `Infinity`.
pub fn parse_float(text: &str) -> Option<f64> {
    let magnitude = text.strip_prefix(['+', '-']).unwrap_or(text);
    let numeric =
        magnitude.starts_with(|c: char| c.is_ascii_digit() || c == '.') && magnitude.contains(['.', 'e', 'E']);
    if numeric || magnitude == "Infinity" { text.parse::<f64>().ok().map(|value| value + 0.0) } else { None }
}

/// The sort of META-TERM that a quoted identifier's spelling gives it: `Sort`, `Kind`, `Constant` or `Variable`.
pub fn classify_qid(name: &str) -> Option<&'static str> {
    let mut depth = 0;
    let separator = name.rfind(|c| {
        depth += i32::from(c == '}') - i32::from(c == '{');
        depth == 0 && matches!(c, '.' | ':')
    });
    let Some(separator) = separator else { return classify_type_name(name) };
    classify_type_name(&name[separator + 1..]).filter(|_| separator > 0)?;
    Some(if name[separator..].starts_with('.') { "Constant" } else { "Variable" })
}

fn classify_type_name(name: &str) -> Option<&'static str> {
    let (sorts, sort_name) = match name.strip_prefix("`[").and_then(|inner| inner.strip_suffix("`]")) {
        Some(inner) => (inner, "Kind"),
        None => (name, "Sort"),
    };
    let (mut depth, mut named) = (0u32, false);
    for c in sorts.chars() {
        match c {
            '`' => {}
            '{' if named => (depth, named) = (depth + 1, false),
            '}' if named && depth > 0 => depth -= 1,
            ',' if named && (depth > 0 || sort_name == "Kind") => named = false,
            '{' | '}' | ',' | '[' | ']' => return None,
            _ => named = true,
        }
    }
    (named && depth == 0).then_some(sort_name)
}

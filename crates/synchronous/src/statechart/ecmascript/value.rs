//! ECMAScript values, their conversions, and their encoding in a stored state.
//!
//! A stored state holds objects as trees, so it cannot represent sharing. An object that gets a second reference is
//! therefore flagged, and what could observe the sharing, a mutation or a test of identity, is rejected.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;
use tickwright_core::stack::ensure_stack;
use tickwright_core::system::{read_varint, write_varint};

#[derive(Clone, Default)]
pub(crate) enum Value {
    #[default]
    Undefined,
    Null,
    Bool(bool),
    Number(f64),
    Text(Arc<str>),
    Object(Arc<Object>),
}

/// An array has items and no keys. Any other object has one key for each item.
pub(crate) struct Object {
    pub keys: Option<Vec<Arc<str>>>,
    pub items: Vec<Value>,
    is_aliased: AtomicBool,
}

impl Clone for Object {
    fn clone(&self) -> Object {
        Object { keys: self.keys.clone(), items: self.items.clone(), is_aliased: self.is_aliased().into() }
    }
}

impl Object {
    pub(crate) fn is_aliased(&self) -> bool {
        self.is_aliased.load(Ordering::Relaxed)
    }

    pub(crate) fn find_index(&self, key: &Value) -> Option<usize> {
        match (&self.keys, key) {
            (None, Value::Number(index)) => (index.fract() == 0.0 && *index >= 0.0).then_some(*index as usize),
            (None, _) => key.to_text().parse().ok(),
            (Some(keys), _) => {
                let key = key.to_text();
                keys.iter().position(|candidate| *candidate == key)
            }
        }
        .filter(|index| *index < self.items.len())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl Value {
    fn from_parts(keys: Option<Vec<Arc<str>>>, items: Vec<Value>, is_aliased: bool) -> Value {
        Value::Object(Arc::new(Object { keys, items, is_aliased: is_aliased.into() }))
    }

    pub(crate) fn from_items(items: Vec<Value>) -> Value {
        Value::from_parts(None, items, false)
    }

    /// The last value of a repeated key wins.
    pub(crate) fn from_entries(entries: impl IntoIterator<Item = (Arc<str>, Value)>) -> Value {
        let (keys, items) = entries.into_iter().collect::<indexmap::IndexMap<_, _>>().into_iter().unzip();
        Value::from_parts(Some(keys), items, false)
    }

    pub(crate) fn mark_aliased(&self) {
        if let Value::Object(object) = self {
            object.is_aliased.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn copy_deeply(&self) -> Value {
        let Value::Object(object) = self else { return self.clone() };
        ensure_stack(|| {
            Value::from_parts(object.keys.clone(), object.items.iter().map(Value::copy_deeply).collect(), false)
        })
    }

    /// Returns true if the tree has more than `budget` items, or more than `depth` levels.
    pub(crate) fn exceeds_size(&self, budget: &mut usize, depth: usize) -> bool {
        let Value::Object(object) = self else { return false };
        let Some(rest) = budget.checked_sub(object.items.len()).filter(|_| depth > 0) else { return true };
        *budget = rest;
        object.items.iter().any(|item| item.exceeds_size(budget, depth - 1))
    }

    pub(crate) fn is_truthy(&self) -> bool {
        match self {
            Value::Undefined | Value::Null => false,
            Value::Bool(flag) => *flag,
            Value::Number(number) => *number != 0.0 && !number.is_nan(),
            Value::Text(text) => !text.is_empty(),
            Value::Object(_) => true,
        }
    }

    pub(crate) fn to_number(&self) -> f64 {
        match self {
            Value::Undefined => f64::NAN,
            Value::Null => 0.0,
            Value::Bool(flag) => f64::from(*flag),
            Value::Number(number) => *number,
            Value::Text(_) | Value::Object(_) => parse_number(self.to_text().trim()).unwrap_or(f64::NAN),
        }
    }

    pub(crate) fn to_text(&self) -> Arc<str> {
        match self {
            Value::Text(text) => text.clone(),
            Value::Object(object) if object.keys.is_some() => "[object Object]".into(),
            Value::Object(array) => join_items(&array.items, ",").into(),
            _ => self.to_string().into(),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Value::Undefined => out.push(0),
            Value::Null => out.push(1),
            Value::Bool(flag) => out.push(2 + u8::from(*flag)),
            Value::Number(number) => {
                out.push(4);
                // The low bytes of a small integer's double are zero, so the varint of the swapped bytes is short.
                write_varint(out, if number.is_nan() { f64::NAN } else { *number }.to_bits().swap_bytes());
            }
            Value::Text(text) => {
                out.push(5);
                write_text(out, text);
            }
            Value::Object(object) => {
                out.push(8 + 2 * u8::from(object.keys.is_some()) + u8::from(object.is_aliased()));
                write_varint(out, object.items.len() as u64);
                object.keys.iter().flatten().for_each(|key| write_text(out, key));
                ensure_stack(|| object.items.iter().for_each(|item| item.encode(out)));
            }
        }
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Value {
        match read_varint(bytes) {
            0 => Value::Undefined,
            1 => Value::Null,
            tag @ (2 | 3) => Value::Bool(tag == 3),
            4 => Value::Number(f64::from_bits(read_varint(bytes).swap_bytes())),
            5 => Value::Text(read_text(bytes)),
            tag => {
                let length = read_varint(bytes);
                let keys = (tag & 2 != 0).then(|| (0..length).map(|_| read_text(bytes)).collect());
                let items = ensure_stack(|| (0..length).map(|_| Value::decode(bytes)).collect());
                Value::from_parts(keys, items, tag & 1 != 0)
            }
        }
    }
}

/// `StringToNumber`, without the spellings that only Rust accepts.
fn parse_number(text: &str) -> Option<f64> {
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find(|(prefix, _)| text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(prefix)));
    match (text.trim_start_matches(['+', '-']), radix) {
        _ if text.is_empty() => Some(0.0),
        (_, Some((_, radix))) => u128::from_str_radix(&text[2..], radix).ok().map(|number| number as f64),
        (rest, _) if rest != "Infinity" && rest.starts_with(char::is_alphabetic) => None,
        _ => text.parse().ok(),
    }
}

pub(super) fn join_items(items: &[Value], separator: &str) -> String {
    let format_item =
        |item: &Value| if matches!(item, Value::Undefined | Value::Null) { "".into() } else { item.to_text() };
    ensure_stack(|| items.iter().map(format_item).join(separator))
}

pub(crate) fn write_text(out: &mut Vec<u8>, text: &str) {
    write_varint(out, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

pub(crate) fn read_text(bytes: &mut &[u8]) -> Arc<str> {
    let length = read_varint(bytes) as usize;
    String::from_utf8_lossy(bytes.split_off(..length).unwrap_or_default()).into()
}

/// The value as a literal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Undefined => f.write_str("undefined"),
            Value::Null => f.write_str("null"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Number(number) => match number.abs() {
                0.0 => f.write_str("0"),
                f64::INFINITY => f.write_str(if *number < 0.0 { "-Infinity" } else { "Infinity" }),
                1e21.. => f.write_str(&format!("{number:e}").replace('e', "e+")),
                ..1e-6 => write!(f, "{number:e}"),
                _ => number.fmt(f),
            },
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Object(object) => ensure_stack(|| match &object.keys {
                None => write!(f, "[{}]", object.items.iter().format(",")),
                Some(keys) => {
                    let entries = keys.iter().zip(&object.items);
                    write!(f, "{{{}}}", entries.format_with(",", |(key, item), f| f(&format_args!("{key:?}:{item}"))))
                }
            }),
        }
    }
}

//! The values that processes hold and queues carry.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use tickwright_core::system::{read_time, read_varint, write_time, write_varint};
use tickwright_core::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Nil,
    Bool(bool),
    Number(Time),
    Text(Arc<str>),
    Keyword(Arc<str>),
    List(Arc<[Value]>),
    /// A value read from an external queue, or computed from one.
    Unknown,
}

/// The interned strings and keywords of a model, which states store by index.
pub(crate) type Literals = IndexSet<Arc<str>, FxBuildHasher>;

impl Value {
    pub(crate) fn from_count(count: usize) -> Value {
        Value::Number(Time::Integer(count as i64))
    }

    pub(crate) fn to_bool(&self) -> Option<bool> {
        (*self != Value::Unknown).then_some(!matches!(self, Value::Nil | Value::Bool(false)))
    }

    /// How deep its lists nest, and how many items and characters it has in all.
    pub(crate) fn depth_and_size(&self) -> (usize, usize) {
        match self {
            Value::List(items) => items
                .iter()
                .map(Value::depth_and_size)
                .fold((1, 1), |all, item| (all.0.max(item.0 + 1), all.1 + item.1)),
            Value::Text(text) => (0, 1 + text.len()),
            Value::Number(number) => (0, 1 + number.heap_bytes()),
            _ => (0, 1),
        }
    }

    pub(crate) fn encode(&self, literals: &Literals, out: &mut Vec<u8>) {
        match self {
            Value::Nil => out.push(0),
            Value::Bool(flag) => out.push(1 + u8::from(*flag)),
            Value::Unknown => out.push(3),
            Value::Number(number) => {
                out.push(4);
                write_time(out, number);
            }
            Value::List(items) => {
                out.push(5);
                write_varint(out, items.len() as u64);
                items.iter().for_each(|item| item.encode(literals, out));
            }
            Value::Text(text) | Value::Keyword(text) => match literals.get_index_of(text) {
                Some(index) => write_varint(out, 7 + 2 * index as u64 + u64::from(matches!(self, Value::Keyword(_)))),
                None => {
                    out.push(6);
                    write_varint(out, text.len() as u64);
                    out.extend(text.bytes());
                }
            },
        }
    }

    pub(crate) fn decode(literals: &Literals, bytes: &mut &[u8]) -> Value {
        match read_varint(bytes) as usize {
            0 => Value::Nil,
            tag @ (1 | 2) => Value::Bool(tag == 2),
            3 => Value::Unknown,
            4 => Value::Number(read_time(bytes)),
            5 => Value::List((0..read_varint(bytes)).map(|_| Value::decode(literals, bytes)).collect()),
            6 => {
                let length = read_varint(bytes) as usize;
                Value::Text(String::from_utf8_lossy(bytes.split_off(..length).unwrap_or_default()).into())
            }
            tag if tag % 2 == 1 => Value::Text(literals[(tag - 7) / 2].clone()),
            tag => Value::Keyword(literals[(tag - 7) / 2].clone()),
        }
    }

    /// As `println` shows it.
    pub(crate) fn to_display_string(&self) -> String {
        if let Value::Text(text) = self { text.to_string() } else { self.to_string() }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Nil => f.write_str("nil"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Number(Time::Float(number)) => write!(f, "{:?}", number.0),
            Value::Number(Time::Ratio(number)) => number.fmt(f),
            Value::Number(number) => number.fmt(f),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Keyword(name) => write!(f, ":{name}"),
            Value::List(items) => write!(f, "[{}]", items.iter().format(" ")),
            Value::Unknown => f.write_str("?"),
        }
    }
}

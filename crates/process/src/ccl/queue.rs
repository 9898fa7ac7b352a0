//! The eight kinds of queue, and what each operation does on them.

use super::value::Value;

#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub name: String,
    pub capacity: usize,
    pub read_blocks: bool,
    pub write_blocks: bool,
    /// It belongs to the environment: it has no state, and never blocks.
    pub external: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::Display, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Operation {
    Get,
    Put,
    Peek,
    TryPut,
    Size,
    Capacity,
}

impl Operation {
    pub(crate) fn from_symbol(symbol: &str) -> Option<Operation> {
        symbol.strip_prefix("q-")?.parse().ok()
    }

    pub(crate) fn is_write(self) -> bool {
        matches!(self, Operation::Put | Operation::TryPut)
    }
}

pub(crate) enum Effect {
    Blocked,
    Returns(Value),
    Appends,
    /// Returns the oldest item.
    Reads {
        removes: bool,
    },
    /// Passes the value to or from a process that is pending at the other end.
    Rendezvous,
}

impl Queue {
    /// `has_partner` is true if a `get` is pending for this `put`, or a `put` for this `get`.
    pub(crate) fn compute_effect(&self, operation: Operation, length: usize, has_partner: bool) -> Effect {
        use Operation::{Capacity, Get, Peek, Put, Size, TryPut};
        let is_unbuffered = self.capacity == 0;
        match operation {
            Capacity => Effect::Returns(Value::from_count(self.capacity)),
            Put if self.external && self.write_blocks => Effect::Returns(Value::Bool(true)),
            _ if self.external => Effect::Returns(Value::Unknown),
            Size => Effect::Returns(Value::from_count(length)),
            Put | TryPut if length < self.capacity => Effect::Appends,
            Get | Peek if length > 0 => Effect::Reads { removes: operation == Get },
            // A value passes only to or from a process that waits for it.
            Put if is_unbuffered && has_partner && self.read_blocks => Effect::Rendezvous,
            Get if is_unbuffered && has_partner && self.write_blocks && !self.read_blocks => Effect::Rendezvous,
            Put if self.write_blocks => Effect::Blocked,
            Get if self.read_blocks => Effect::Blocked,
            Put | TryPut => Effect::Returns(Value::Bool(false)),
            Get | Peek => Effect::Returns(Value::Nil),
        }
    }
}

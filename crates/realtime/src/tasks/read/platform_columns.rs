//! The columns of a task table that describe the platform: policies, protocols, partitions and CAN frames.

use tickwright_core::config::{ConfigValue, Value};
use tickwright_core::csv_reader::{Field, Row};
use tickwright_core::diagnostic::Result;
use tickwright_core::time::Time;

use super::column_aliases::Column;
use super::csv::Reader;
use super::make_unsupported_error;
use crate::tasks::can::CanFrame;
use crate::tasks::specification::{POLICIES, PROTOCOLS, TaskEntry};

const FLAGS: [(&str, bool); 8] = [
    ("true", true),
    ("false", false),
    ("yes", true),
    ("no", false),
    ("y", true),
    ("n", false),
    ("1", true),
    ("0", false),
];
const BIT_RATE_SUFFIXES: [&str; 5] = ["bit/s", "bps", "b/s", "baud", "bit"];

impl Reader<'_> {
    fn read_choice<T: Copy>(&self, row: &Row, column: Column, choices: &[(&str, T)]) -> Result<Option<T>> {
        let parse = |field: &Field| ConfigValue { span: field.span.clone(), value: Value::Text }.parse_choice(choices);
        self.get_cell(row, column).map(parse).transpose()
    }

    pub(super) fn read_platform_columns(&mut self, row: &Row, task: &mut TaskEntry) -> Result<()> {
        task.preemptive = self.read_choice(row, Column::Preemptive, &FLAGS)?;
        task.policy = self.read_choice(row, Column::Policy, &POLICIES)?;
        task.protocol = self.read_choice(row, Column::Protocol, &PROTOCOLS)?;
        task.partition = self.get_cell(row, Column::Partition).map(|field| field.text().to_lowercase());
        if task.after.is_some() && !(task.offset.is_zero() && task.jitter.is_zero()) {
            let error = make_unsupported_error(
                &row.span,
                format!("an offset or jitter beside `after` in task `{}`", task.name),
            );
            return Err(error.help("delay it with a first step such as `suspend 0..2`"));
        }
        let (Some(identifier), Some(bytes)) = (self.get_cell(row, Column::CanId), self.get_cell(row, Column::Bytes))
        else {
            let columns = [Column::CanId, Column::Bytes, Column::Bus, Column::BitRate];
            let field = columns.into_iter().find_map(|column| self.get_cell(row, column));
            return field.map_or(Ok(()), |field| Err(field.span.error("a CAN frame needs both `can_id` and `bytes`")));
        };
        if task.priority.is_some() || task.preemptive == Some(true) || task.is_interrupt || task.policy.is_some() {
            let error = row.span.error(format!("the CAN frame `{}` has a priority, policy or preemption", task.name));
            return Err(error.help("leave these cells blank; its `can_id` is its priority"));
        }
        let identifier = parse_identifier(identifier)?;
        let is_long = identifier > CanFrame::MAX_STANDARD_IDENTIFIER;
        let is_extended = self.read_choice(row, Column::Extended, &FLAGS)?.unwrap_or(is_long);
        let Time::Integer(payload_bytes @ 0..=8) = self.table.parse_number(bytes)? else {
            return Err(make_unsupported_error(&bytes.span, "a payload other than 0 to 8 bytes, as in CAN FD"));
        };
        if is_long && !is_extended {
            return Err(row
                .span
                .error(format!("the `can_id` {identifier:#x} has more than 11 bits, but is not `extended`")));
        }
        task.frame = Some(CanFrame { identifier, is_extended, payload_bytes: payload_bytes as u32 });
        // Beside `bus`, a frame's `core` is its sender, which does not affect its timing.
        if let Some(bus) = self.get_cell(row, Column::Bus) {
            task.core = Some(self.core_names.resolve_name(bus)?);
        }
        if let Some(field) = self.get_cell(row, Column::BitRate) {
            let rate = self.parse_bit_rate(field)?;
            if let Some(other) =
                self.spec.bit_rates.insert(task.core.clone(), rate.clone()).filter(|other| *other != rate)
            {
                return Err(field.span.error(format!("this bus has two bit rates, {other} and {rate}")));
            }
        }
        Ok(())
    }

    /// `500000`, `500k` or `1 Mbit/s`.
    fn parse_bit_rate(&self, field: &Field) -> Result<Time> {
        let text = field.text().to_ascii_lowercase();
        let text = BIT_RATE_SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(&text);
        let prefixed = [('k', 1_000), ('m', 1_000_000)]
            .into_iter()
            .find_map(|(prefix, factor)| Some((text.strip_suffix(prefix)?, factor)));
        let (digits, factor) = prefixed.unwrap_or((text, 1));
        let rate = self
            .table
            .try_parse_number(&field.span.slice(0..digits.len()).trimmed())?
            .map(|rate| &rate * &factor.into());
        // A smaller number is probably in kbit/s.
        let rate = rate.filter(|rate| *rate > 1000.into());
        rate.ok_or_else(|| {
            field
                .span
                .error(format!("expected a bit rate above 1000, such as `500000` or `500k`, not `{}`", field.text()))
        })
    }
}

/// Decimal, or hexadecimal with the prefix `0x`.
fn parse_identifier(field: &Field) -> Result<u32> {
    let text = field.text().to_lowercase();
    let identifier = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
    let identifier = identifier.ok().filter(|identifier| *identifier <= CanFrame::MAX_EXTENDED_IDENTIFIER);
    identifier.ok_or_else(|| {
        field.span.error(format!("expected a `can_id` of up to 29 bits, such as 256 or 0x100, not `{}`", field.text()))
    })
}

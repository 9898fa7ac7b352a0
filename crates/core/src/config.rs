//! TOML values with source spans. Each consumer removes the keys that it handles, and any remaining key is an error.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::diagnostic::{Error, Result, Span};
use crate::time::Time;

/// Parsed TOML needs about 30 times the memory of its source text.
const MAX_TOML_BYTES: usize = 16 << 20;

/// A value. The span of a text or a number is its content, without quotes.
#[derive(Clone, Debug)]
pub struct ConfigValue {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text,
    Number,
    Bool(bool),
    List(Vec<ConfigValue>),
    Table(ConfigTable),
}

impl ConfigValue {
    /// Reads one TOML value.
    pub fn parse(text: &Span) -> Result<ConfigValue> {
        let value = DeValue::parse(text.text()).map_err(|cause| convert_syntax_error(text, &cause))?;
        Ok(ConfigValue::from_toml(text, &value))
    }

    fn from_toml(file: &Span, value: &Spanned<DeValue>) -> ConfigValue {
        let span = file.slice(value.span());
        let (span, value) = match value.get_ref() {
            DeValue::String(text) => (span.with_unescaped_text(text), Value::Text),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) => (span.with_unescaped_text(&number.to_string()), Value::Number),
                Err(_) => (span.with_unescaped_text(&number.to_string()), Value::Number),
            },
            DeValue::Float(number) => {
                (span.with_unescaped_text(number.as_str().trim_start_matches('+')), Value::Number)
            }
            DeValue::Boolean(flag) => (span, Value::Bool(*flag)),
            DeValue::Datetime(_) => (span, Value::Text),
            DeValue::Array(items) => {
                (span, Value::List(items.iter().map(|item| ConfigValue::from_toml(file, item)).collect()))
            }
            DeValue::Table(table) => (span.clone(), Value::Table(ConfigTable::from_toml(file, span, table))),
        };
        ConfigValue { span, value }
    }

    pub fn into_text(self) -> Result<Span> {
        match self.value {
            Value::List(_) | Value::Table(_) => Err(self.span.error("expected one value")),
            _ => Ok(self.span),
        }
    }

    /// An exact number, which may be written as text: `"1/3"`.
    pub fn to_number(&self) -> Result<Time> {
        Time::parse(self.span.text()).ok_or_else(|| self.span.error("expected a number"))
    }

    pub fn to_time(&self) -> Result<Time> {
        let time = self.to_number()?;
        if time < Time::ZERO { Err(self.span.error("a time cannot be negative")) } else { Ok(time) }
    }

    pub fn to_count(&self) -> Result<u64> {
        match self.to_number() {
            Ok(Time::Integer(count @ 0..)) => Ok(count as u64),
            _ => Err(self.span.error("expected a whole number, zero or more")),
        }
    }

    pub fn to_bool(&self) -> Result<bool> {
        self.parse_choice(&[("true", true), ("false", false)])
    }

    /// Returns the value in `options` whose name matches, ignoring case.
    pub fn parse_choice<T: Copy>(&self, options: &[(&str, T)]) -> Result<T> {
        let keyword = self.span.text().trim();
        let found = options.iter().find(|(name, _)| name.eq_ignore_ascii_case(keyword));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<&str> = options.iter().map(|(name, _)| *name).collect();
            self.span.error(format!("expected one of: {}", names.join(", "))).suggest(keyword, names)
        })
    }

    /// The items of a list, or a single value as a list of one.
    pub fn into_list(self) -> Vec<ConfigValue> {
        match self.value {
            Value::List(items) => items,
            _ => vec![self],
        }
    }

    pub fn into_table(self) -> Result<ConfigTable> {
        match self.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.span.error("expected a table of keys")),
        }
    }
}

/// Keys in the order of their file.
#[derive(Clone, Debug)]
pub struct ConfigTable {
    /// Where a missing key is reported.
    pub span: Span,
    pub entries: Vec<(Span, ConfigValue)>,
    requested_keys: Vec<String>,
}

impl ConfigTable {
    pub fn new(span: Span, entries: Vec<(Span, ConfigValue)>) -> ConfigTable {
        ConfigTable { span, entries, requested_keys: Vec::new() }
    }

    /// Reads a TOML document.
    pub fn parse(file: &Span) -> Result<ConfigTable> {
        if file.text().len() > MAX_TOML_BYTES {
            let limit = bytesize::ByteSize(MAX_TOML_BYTES as u64);
            return Err(Error::input(format!("{} is larger than {limit}, the limit for TOML", file.source().name)));
        }
        let table = DeTable::parse(file.text()).map_err(|cause| convert_syntax_error(file, &cause))?;
        Ok(ConfigTable::from_toml(file, file.slice(0..0), table.get_ref()))
    }

    fn from_toml(file: &Span, span: Span, table: &DeTable) -> ConfigTable {
        let entry = |(key, value): (&Spanned<std::borrow::Cow<str>>, _)| {
            (file.slice(key.span()).with_unescaped_text(key.get_ref()), ConfigValue::from_toml(file, value))
        };
        ConfigTable::new(span, table.iter().map(entry).collect())
    }

    /// Returns the value of `key` without removing it.
    pub fn get(&self, key: &str) -> Option<&ConfigValue> {
        self.entries.iter().find(|(name, _)| name.text() == key).map(|(_, value)| value)
    }

    /// Sets `key` to `value`. An existing key keeps its position.
    pub fn set(&mut self, key: Span, value: ConfigValue) {
        match self.entries.iter_mut().find(|(name, _)| name.text() == key.text()) {
            Some(entry) => *entry = (key, value),
            None => self.entries.push((key, value)),
        }
    }

    pub fn take(&mut self, key: &str) -> Option<ConfigValue> {
        self.requested_keys.push(key.to_owned());
        let index = self.entries.iter().position(|(name, _)| name.text() == key)?;
        Some(self.entries.remove(index).1)
    }

    /// Removes and converts an optional key: `keys.take_optional("until", |value| value.to_time())`.
    pub fn take_optional<T>(&mut self, key: &str, read: impl FnOnce(ConfigValue) -> Result<T>) -> Result<Option<T>> {
        self.take(key).map(read).transpose()
    }

    pub fn take_required(&mut self, key: &str) -> Result<ConfigValue> {
        self.take(key).ok_or_else(|| {
            let mut names = self.entries.iter().map(|(name, _)| name);
            match names.find(|name| strsim::damerau_levenshtein(&name.text().to_lowercase(), key) <= key.len() / 4) {
                Some(name) => name.error(format!("unknown key `{}`", name.text())).suggest(key, [key]),
                None => self.span.error(format!("the key `{key}` is missing")),
            }
        })
    }

    /// Returns an error for each remaining key. Call it before any long-running work.
    pub fn reject_unknown_keys(&self) -> Result<()> {
        let unknown = self.entries.iter().map(|(name, _)| {
            name.error(format!("unknown key `{}`", name.text())).suggest(name.text(), &self.requested_keys)
        });
        unknown.reduce(Error::and).map_or(Ok(()), Err)
    }
}

fn convert_syntax_error(file: &Span, cause: &toml::de::Error) -> Error {
    let range = cause.span().filter(|range| file.text().get(range.clone()).is_some());
    file.slice(range.unwrap_or(0..0)).error(cause.message())
}

impl std::fmt::Display for ConfigValue {
    /// On one line, without quotes.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        use itertools::Itertools;
        match &self.value {
            Value::List(items) => write!(f, "[{}]", items.iter().format(", ")),
            Value::Table(table) => {
                let entries = table.entries.iter().map(|(name, value)| format!("{} = {value}", name.text()));
                write!(f, "{{ {} }}", entries.format(", "))
            }
            _ => write!(f, "{}", self.span.text().trim().lines().map(str::trim).format(" ")),
        }
    }
}

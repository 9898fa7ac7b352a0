//! Converts a JSON or YAML list of task records to CSV. One parser reads both, as JSON is a subset of YAML 1.2.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use saphyr_parser::{Event, Parser, ScalarStyle};
use tickwright_core::csv_reader::normalize_header;
use tickwright_core::diagnostic::{Error, Result, Span};

use super::make_unsupported_error;

pub(super) const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const TASK_LIST_KEYS: [&str; 3] = ["tasks", "taskset", "threads"];
const HARMLESS_KEYS: [&str; 7] = ["name", "title", "description", "comment", "version", "author", "schema"];
const MAX_DEPTH: usize = 16;
/// Limits the expansion of aliases.
const MAX_CSV_BYTES: usize = 64 << 20;

struct Node {
    line: usize,
    value: Value,
}

enum Value {
    Scalar(String),
    List(Vec<Rc<Node>>),
    Map(Vec<(Rc<Node>, Rc<Node>)>),
}

/// One CSV line. A line break in a cell becomes `;`, the separator of steps.
pub(super) fn format_csv_row<S: AsRef<str>>(cells: &[S]) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let cells = cells.iter().map(|cell| cell.as_ref().trim().lines().join(";"));
    writer.write_record(cells).expect("the writer's buffer is in memory");
    String::from_utf8_lossy(&writer.into_inner().expect("the writer's buffer is in memory")).into_owned()
}

/// Appends a zero to a number with three decimals, whose point could otherwise separate thousands.
pub(super) fn format_decimal(text: &str) -> String {
    let has_three_decimals = text.parse::<f64>().is_ok()
        && text
            .split_once('.')
            .is_some_and(|(_, digits)| digits.len() == 3 && digits.bytes().all(|byte| byte.is_ascii_digit()));
    if has_three_decimals { format!("{text}0") } else { text.to_owned() }
}

/// Accepts a list of records or a map from task names to records, at the top level or under the key `tasks`.
pub(super) fn convert_records(file: &Span) -> Result<Span> {
    let converter = Converter { file };
    let root = converter.parse_document()?;
    let list = converter.find_task_list(&root)?;
    let named_records = match &list.value {
        Value::List(items) => items.iter().map(|item| (None, item)).collect_vec(),
        Value::Map(entries) => entries.iter().map(|(name, record)| (Some(name), record)).collect_vec(),
        Value::Scalar(_) => return Err(converter.make_error(list, "expected a list of tasks")),
    };
    let (mut columns, mut records, mut size) = (IndexSet::new(), Vec::new(), 0);
    for (name, node) in named_records {
        let mut record = IndexMap::new();
        converter.add_fields(node, &mut record, 0)?;
        if let Some(name) = name {
            record.entry("name".to_owned()).or_insert(converter.format_cell(name)?);
        }
        columns.extend(record.keys().cloned());
        size += columns.len() + record.values().map(String::len).sum::<usize>();
        if size > MAX_CSV_BYTES || columns.len() > 1000 {
            return Err(converter.make_error(node, "the task table exceeds 64 MiB or 1,000 columns"));
        }
        records.push((name.unwrap_or(node).line, record));
    }
    let (mut text, mut line) = (format_csv_row(&columns.iter().collect_vec()), 2);
    for (source_line, record) in records {
        // Blank lines keep each record on its line of `file`.
        text += &"\n".repeat(source_line.saturating_sub(line));
        text += &format_csv_row(&columns.iter().map(|name| record.get(name).map_or("", |cell| cell)).collect_vec());
        line = line.max(source_line) + 1;
    }
    Ok(Span::from_string(format!("{}, as a table", file.source().name), text))
}

struct Converter<'a> {
    file: &'a Span,
}

impl Converter<'_> {
    fn get_line_span(&self, line: usize) -> Span {
        let start: usize = self.file.text().split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
        let length = self.file.text()[start..].lines().next().map_or(0, str::len);
        self.file.slice(start..start + length).trimmed()
    }

    fn make_error(&self, node: &Node, message: &str) -> Error {
        self.get_line_span(node.line).error(message)
    }

    fn parse_document(&self) -> Result<Rc<Node>> {
        // JSON may be indented with tabs, and has none inside a string.
        let is_json = self.file.text().trim_start().starts_with(['[', '{']);
        let text = if is_json { self.file.text().replace('\t', " ") } else { self.file.text().to_owned() };
        let (mut stack, mut documents) = (Vec::<(usize, usize, Vec<Rc<Node>>)>::new(), Vec::new());
        let mut anchors = FxHashMap::<usize, (Rc<Node>, usize)>::default();
        let mut heights = vec![0];
        for event in Parser::new_from_str(&text) {
            let (event, span) = event.map_err(|cause| {
                self.get_line_span(cause.marker().line()).error(format!("invalid JSON or YAML: {}", cause.info()))
            })?;
            let line = span.start.line();
            let make_error = |message: &str| self.get_line_span(line).error(message);
            let (anchor, node, height) = match event {
                Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                    stack.push((anchor, line, Vec::new()));
                    heights.push(0);
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let (anchor, line, items) = stack.pop().expect("the parser balances its events");
                    let value = match event {
                        Event::SequenceEnd => Value::List(items),
                        _ => Value::Map(items.into_iter().tuples().collect()),
                    };
                    (anchor, Rc::new(Node { line, value }), heights.pop().unwrap_or(0) + 1)
                }
                Event::Scalar(text, style, anchor, _) => {
                    let text = match (&*text, style) {
                        ("~" | "null", ScalarStyle::Plain) => String::new(),
                        (".inf", ScalarStyle::Plain) => "inf".to_owned(),
                        (text, ScalarStyle::Plain) => format_decimal(text),
                        (text, _) => text.to_owned(),
                    };
                    (anchor, Rc::new(Node { line, value: Value::Scalar(text) }), 0)
                }
                Event::Alias(anchor) => {
                    let (node, height) = anchors.get(&anchor).ok_or_else(|| make_error("this alias is recursive"))?;
                    (0, node.clone(), *height)
                }
                _ => continue,
            };
            if height > MAX_DEPTH {
                return Err(make_error(&format!("values are nested more than {MAX_DEPTH} deep")));
            }
            anchors.insert(anchor, (node.clone(), height));
            heights.last_mut().into_iter().for_each(|parent| *parent = height.max(*parent));
            stack.last_mut().map_or(&mut documents, |(_, _, items)| items).push(node);
        }
        documents.into_iter().exactly_one().map_err(|_| self.file.slice(0..0).error("expected one document"))
    }

    fn find_task_list<'n>(&self, root: &'n Node) -> Result<&'n Node> {
        let Value::Map(entries) = &root.value else { return Ok(root) };
        let keys: Vec<String> = entries.iter().map(|(key, _)| self.format_cell(key)).try_collect()?;
        let is_listed = |key: &str, names: &[&str]| names.contains(&&*normalize_header(key));
        let Some(index) = keys.iter().position(|key| is_listed(key, &TASK_LIST_KEYS)) else { return Ok(root) };
        let is_harmless = |key: &str| is_listed(key, &HARMLESS_KEYS) || key.starts_with(['#', '.']);
        match (0..keys.len()).find(|other| *other != index && !is_harmless(&keys[*other])) {
            Some(other) => {
                let span = self.get_line_span(entries[other].0.line);
                let error =
                    make_unsupported_error(&span, format!("the key `{}` beside the list of tasks", keys[other]));
                Err(error.help("give it as a field of each task or as a parameter, or start it with `.` to ignore it"))
            }
            None => Ok(&entries[index].1),
        }
    }

    /// Adds the fields of `node` to `record`. Its own fields override those of a YAML merge key, `<<`.
    fn add_fields(&self, node: &Node, record: &mut IndexMap<String, String>, depth: usize) -> Result<()> {
        let Value::Map(entries) = &node.value else {
            return Err(self.make_error(node, "expected a task with fields such as `period` and `wcet`"));
        };
        let mut merged = None;
        for (key, value) in entries {
            let name = self.format_cell(key)?;
            if name == "<<" {
                merged = Some(value);
            } else if depth > 0 {
                record.entry(name).or_insert(self.format_cell(value)?);
            } else if record.insert(name.clone(), self.format_cell(value)?).is_some() {
                return Err(self.make_error(key, &format!("the field `{name}` is given twice")));
            }
        }
        merged.map_or(Ok(()), |node| self.add_fields(node, record, depth + 1))
    }

    /// A scalar, or a list whose items are scalars or one-entry maps such as `run: 3`.
    fn format_cell(&self, node: &Node) -> Result<String> {
        let format_item = |item: &Node| match &item.value {
            Value::Scalar(text) => Ok(text.clone()),
            Value::Map(entries)
                if let [(key, value)] = &entries[..]
                    && let (Value::Scalar(key), Value::Scalar(value)) = (&key.value, &value.value) =>
            {
                Ok(format!("{key} {value}"))
            }
            _ => Err(self.make_error(item, "expected a number, a string or a list of steps")),
        };
        match &node.value {
            Value::List(items) if items.len() <= 100_000 => {
                items.iter().map(|item| format_item(item)).process_results(|mut items| items.join("; "))
            }
            _ => format_item(node),
        }
    }
}

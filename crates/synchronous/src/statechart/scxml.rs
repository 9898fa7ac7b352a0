//! Reads SCXML 1.0. Each element and attribute of its namespace is modelled or rejected by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use tickwright_core::diagnostic::{Result, Span};

use super::chart::{Action, Block, Chart, Notation, Payload, ROOT, Send, StateId, StateKind, Transition, TransitionId};
use super::ecmascript::{Expr, NameId, Statement, Value};
use super::event::{ADDRESS_PREFIX, SCXML_PROCESSOR, parse_duration};
use super::xml::{Element, parse_document};

const ACTIONS: &str = "raise assign script if foreach send cancel log";

/// Each element with its attributes and its children. `@` stands for `ACTIONS`.
const SCHEMA: &[(&str, &str, &str)] = &[
    ("scxml", "version initial name datamodel binding", "state parallel final datamodel script"),
    ("state", "id initial", "onentry onexit transition initial state parallel final history datamodel"),
    ("parallel", "id", "onentry onexit transition state parallel history datamodel"),
    ("final", "id", "onentry onexit donedata"),
    ("history", "id type", "transition"),
    ("initial", "id", "transition"),
    ("transition", "event cond target type", "@"),
    ("onentry", "", "@"),
    ("onexit", "", "@"),
    ("datamodel", "", "data"),
    ("data", "id src expr", ""),
    ("donedata", "", "content param"),
    ("content", "expr", ""),
    ("param", "name expr location", ""),
    ("raise", "event", ""),
    ("assign", "location expr", ""),
    ("script", "src", ""),
    ("if", "cond", "@ elseif else"),
    ("elseif", "cond", ""),
    ("else", "", ""),
    ("foreach", "array item index", "@"),
    ("log", "label expr", ""),
    ("cancel", "sendid sendidexpr", ""),
    ("send", "event eventexpr target targetexpr type typeexpr id idlocation delay delayexpr namelist", "param content"),
];

/// Editors keep their layout in elements of their own namespace, which can be ignored outside actions and data.
fn is_editor_data(element: Element) -> bool {
    element.get_parent().is_some_and(|parent| {
        element.node.tag_name().namespace() != parent.node.tag_name().namespace()
            && (["scxml", "state", "parallel", "final", "history", "initial"].contains(&parent.name())
                || element.name() == "editorinfo")
    })
}

fn iter_elements(parent: Element<'_>) -> impl Iterator<Item = Element<'_>> {
    parent.iter_children().filter(|child| !is_editor_data(*child))
}

fn check_schema(element: Element) -> Result<()> {
    let contains = |names: &str, name: &str| names.split_whitespace().contains(&name);
    let entry = SCHEMA.iter().find(|(name, ..)| *name == element.name());
    let (name, attributes, children) = entry.expect("the parent's entry lists only known elements");
    let mut own_attributes = element.node.attributes().filter(|attribute| attribute.namespace().is_none());
    if let Some(attribute) = own_attributes.find(|attribute| !contains(attributes, attribute.name())) {
        let error = element.reject_feature(format!("the attribute `{}` of <{name}>", attribute.name()));
        return Err(error.suggest(attribute.name(), attributes.split_whitespace()));
    }
    iter_elements(element).try_for_each(|child| {
        if contains(children, child.name()) || children.starts_with('@') && contains(ACTIONS, child.name()) {
            check_schema(child)
        } else {
            Err(child.reject_feature(format!("<{}> in <{name}>", child.name())))
        }
    })
}

struct Reader<'a> {
    chart: Chart,
    directory: &'a Path,
    loaded_files: &'a mut Vec<PathBuf>,
}

/// Reads the machine in `path`, and appends the scripts and data that it loads to `loaded_files`.
pub(super) fn read_chart(path: &Path, loaded_files: &mut Vec<PathBuf>) -> Result<Chart> {
    let file = Span::read(path)?;
    let document = parse_document(&file)?;
    let root = Element::from_root(&document, &file)?;
    if root.name() != "scxml" {
        return Err(root.span().error("expected the root element <scxml>"));
    }
    check_schema(root)?;
    if let Some(name) = root.get_attribute("datamodel").filter(|name| !["ecmascript", "null"].contains(&name.text())) {
        return Err(name.error(format!("the data model `{}` is not supported", name.text())));
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut chart = Chart::new(root.get_attribute("name").as_ref().map_or(&stem, Span::text), Notation::Scxml);
    chart.has_late_binding = read_flag(root, "binding", ["early", "late"])?;
    let mut reader = Reader { chart, directory: path.parent().unwrap_or(Path::new("")), loaded_files };
    let mut elements = Vec::new();
    reader.declare_states(root, ROOT, &mut elements)?;
    if reader.chart.is_atomic(ROOT) {
        return Err(root.span().error("the machine has no state"));
    }
    elements.into_iter().enumerate().try_for_each(|(state, element)| reader.read_state(state, element))?;
    Ok(reader.chart)
}

/// Returns true if the attribute has the second of `values`. The first is the default.
fn read_flag(element: Element, attribute: &str, values: [&str; 2]) -> Result<bool> {
    match element.get_attribute(attribute) {
        Some(value) if !values.contains(&value.text()) => {
            Err(value.error(format!("expected `{}` or `{}`", values[0], values[1])))
        }
        _ => Ok(element.has_attribute_value(attribute, values[1])),
    }
}

impl Reader<'_> {
    fn declare_states<'e>(&mut self, element: Element<'e>, parent: StateId, out: &mut Vec<Element<'e>>) -> Result<()> {
        let kind = match element.name() {
            "scxml" | "state" => StateKind::Exclusive,
            "parallel" => StateKind::Parallel,
            "final" => StateKind::Final,
            "history" => StateKind::History { is_deep: read_flag(element, "type", ["shallow", "deep"])? },
            _ => return Ok(()),
        };
        let name =
            element.get_attribute("id").map_or(format!("<{}{}>", element.name(), out.len()), |id| id.text().to_owned());
        let state = self.chart.add_state(&name, &element.span(), kind, parent)?;
        out.push(element);
        iter_elements(element).try_for_each(|child| self.declare_states(child, state, out))
    }

    fn read_state(&mut self, state: StateId, element: Element) -> Result<()> {
        let mut initial = None;
        for child in iter_elements(element) {
            match child.name() {
                "transition" if element.name() == "history" => initial = Some(self.read_transition(state, child)?),
                "transition" => {
                    let transition = self.read_transition(state, child)?;
                    self.chart.states[state].transitions.push(transition);
                }
                "initial" => {
                    initial = child
                        .find_children("transition")
                        .next()
                        .map(|it| self.read_transition(state, it))
                        .transpose()?;
                }
                "onentry" | "onexit" | "script" => {
                    let block =
                        if child.name() == "script" { vec![self.read_action(child)?] } else { self.read_block(child)? };
                    let state = &mut self.chart.states[state];
                    if child.name() == "onexit" { &mut state.exit } else { &mut state.entry }.push(block);
                }
                "datamodel" => {
                    for data in child.find_children("data") {
                        let entry = (self.read_variable(&data.require_attribute("id")?)?, self.read_value(data)?);
                        self.chart.states[state].data.push(entry);
                    }
                }
                "donedata" => self.chart.states[state].done_data = self.read_payload(child)?,
                _ => {}
            }
        }
        let first_child = self.chart.states[state].children.first().copied();
        let targets = match element.get_attribute("initial") {
            Some(names) => self.read_targets(&names)?,
            None => first_child.into_iter().collect(),
        };
        if initial.is_none() && !targets.is_empty() {
            initial = Some(self.chart.add_transition(Transition { source: state, targets, ..Transition::default() }));
        }
        let scope = if element.name() == "history" { self.chart.states[state].parent } else { state };
        let is_valid = |Transition { targets, events, guard, .. }: &Transition| {
            let is_inside = |target: &StateId| {
                self.chart.is_descendant(*target, scope)
                    && (scope == state || !self.chart.states[scope].histories.contains(target))
            };
            !targets.is_empty() && targets.iter().all(is_inside) && events.is_empty() && guard.is_none()
        };
        if initial.is_some_and(|transition| !is_valid(&self.chart.transitions[transition])) {
            return Err(element
                .span()
                .error("a default transition must target a descendant state, without `event` or `cond`"));
        }
        self.chart.states[state].initial = initial;
        Ok(())
    }

    fn read_targets(&self, names: &Span) -> Result<Vec<StateId>> {
        let targets: Vec<_> =
            names.text().split_whitespace().map(|name| self.chart.find_state(name, names)).try_collect()?;
        self.chart.check_targets(&targets, names).map(|()| targets)
    }

    fn read_transition(&mut self, source: StateId, element: Element) -> Result<TransitionId> {
        let events = element.get_attribute("event");
        let descriptors = events.iter().flat_map(|events| events.text().split_whitespace());
        let transition = Transition {
            source,
            events: descriptors
                .map(|name| name.trim_end_matches(".*").trim_end_matches('.'))
                .map(|name| if name.is_empty() { "*" } else { name }.into())
                .collect(),
            guard: self.read_expression(element, "cond")?,
            targets: element
                .get_attribute("target")
                .map(|names| self.read_targets(&names))
                .transpose()?
                .unwrap_or_default(),
            is_local: read_flag(element, "type", ["external", "internal"])?
                && self.chart.states[source].kind != StateKind::Parallel,
            actions: self.read_block(element)?,
            ..Transition::default()
        };
        Ok(self.chart.add_transition(transition))
    }

    fn read_block(&mut self, parent: Element) -> Result<Block> {
        iter_elements(parent).map(|child| self.read_action(child)).collect()
    }

    fn read_action(&mut self, element: Element) -> Result<Action> {
        let missing = |what: &str| element.span().error(format!("<{}> needs {what}", element.name()));
        Ok(match element.name() {
            "raise" => Action::Raise(element.require_attribute("event")?.text().into()),
            "assign" => Action::Assign(
                self.require_expression(element, "location")?,
                self.read_value(element)?.ok_or_else(|| missing("a value"))?,
            ),
            "log" => {
                Action::Script(self.read_expression(element, "expr")?.map(Statement::Expression).into_iter().collect())
            }
            "script" => {
                let text = self.read_content(element)?;
                Action::Script(text.map(|text| self.chart.program.parse_script(&text)).transpose()?.unwrap_or_default())
            }
            "if" => {
                let mut branches = vec![(Some(self.require_expression(element, "cond")?), Vec::new())];
                for child in iter_elements(element) {
                    match child.name() {
                        "elseif" => branches.push((Some(self.require_expression(child, "cond")?), Vec::new())),
                        "else" => branches.push((None, Vec::new())),
                        _ => branches.last_mut().expect("there is a first branch").1.push(self.read_action(child)?),
                    }
                }
                Action::If(branches)
            }
            "foreach" => Action::Foreach {
                array: self.require_expression(element, "array")?,
                item: self.read_variable(&element.require_attribute("item")?)?,
                index: element.get_attribute("index").map(|name| self.read_variable(&name)).transpose()?,
                body: self.read_block(element)?,
            },
            "cancel" => {
                Action::Cancel(self.read_text_or_expression(element, "sendid")?.ok_or_else(|| missing("`sendid`"))?)
            }
            _ => Action::Send(self.read_send(element)?.into()),
        })
    }

    fn read_send(&mut self, element: Element) -> Result<Send> {
        if let Some(processor) = element.get_attribute("type")
            && processor.text().contains(':')
            && processor.text() != SCXML_PROCESSOR
        {
            return Err(processor.error("only the SCXML event processor is supported"));
        }
        if let Some(delay) =
            element.get_attribute("delay").filter(|delay| parse_duration(delay.text(), false).is_none())
        {
            return Err(delay.error("expected a duration with a unit, such as `250ms` or `1.5s`"));
        }
        if let Some(target) = element.get_attribute("target")
            && target.text().starts_with("#_")
            && target.text() != "#_internal"
            && !target.text().starts_with(ADDRESS_PREFIX)
        {
            let error = target.error("a parent or an invoked session is not supported as a target");
            return Err(error.help(format!("address another machine of the scenario as `{ADDRESS_PREFIX}NAME`")));
        }
        let event = self.read_text_or_expression(element, "event")?;
        let send = Send {
            event: event.ok_or_else(|| element.span().error("<send> needs `event` or `eventexpr`"))?,
            target: self.read_text_or_expression(element, "target")?,
            processor: self.read_text_or_expression(element, "type")?,
            delay: self.read_text_or_expression(element, "delay")?,
            id: self.read_text_or_expression(element, "id")?,
            id_location: self.read_expression(element, "idlocation")?,
            payload: self.read_payload(element)?,
        };
        self.chart.is_timed |= send.delay.is_some();
        Ok(send)
    }

    fn read_payload(&mut self, element: Element) -> Result<Payload> {
        let mut payload = Payload::default();
        if let Some(names) = element.get_attribute("namelist") {
            for name in names.text().split_whitespace() {
                payload
                    .parameters
                    .push((name.into(), self.chart.program.parse_expression(&names.with_unescaped_text(name))?));
            }
        }
        for child in iter_elements(element) {
            if child.name() == "content" {
                payload.content = self.read_value(child)?;
            } else {
                let attribute = if child.get_attribute("location").is_some() { "location" } else { "expr" };
                let name: Arc<str> = child.require_attribute("name")?.text().into();
                payload.parameters.push((name, self.require_expression(child, attribute)?));
            }
        }
        Ok(payload)
    }

    fn read_variable(&mut self, name: &Span) -> Result<NameId> {
        let is_identifier = name.text().chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if !is_identifier || self.chart.program.parse_expression(name)?.as_literal().is_some() {
            return Err(name.error("expected the name of a variable"));
        }
        Ok(self.chart.program.intern_name(name.text()))
    }

    fn read_expression(&mut self, element: Element, attribute: &str) -> Result<Option<Expr>> {
        element.get_attribute(attribute).map(|text| self.chart.program.parse_expression(&text)).transpose()
    }

    fn require_expression(&mut self, element: Element, attribute: &str) -> Result<Expr> {
        self.chart.program.parse_expression(&element.require_attribute(attribute)?)
    }

    /// Reads the literal `attribute`, or else its counterpart that ends in `expr`.
    fn read_text_or_expression(&mut self, element: Element, attribute: &str) -> Result<Option<Expr>> {
        match element.get_attribute(attribute) {
            Some(text) => Ok(Some(Expr::from_value(&text, text.text().into()))),
            None => self.read_expression(element, &format!("{attribute}expr")),
        }
    }

    /// Reads the local file that `src` names, or else the element's text.
    fn read_content(&mut self, element: Element) -> Result<Option<Span>> {
        let Some(source) = element.get_attribute("src") else { return Ok(element.get_text()) };
        let name = source.text().strip_prefix("file:").unwrap_or(source.text());
        if name.contains(':') {
            return Err(source.error("only a local file is supported as `src`"));
        }
        let path = self.directory.join(name);
        self.loaded_files.push(path.clone());
        Span::read(&path).map(Some).map_err(|error| error.with_span(&source))
    }

    /// Reads `expr`, or else content: a JSON value, or a string with normalised whitespace.
    fn read_value(&mut self, element: Element) -> Result<Option<Expr>> {
        if let Some(expr) = self.read_expression(element, "expr")? {
            return Ok(Some(expr));
        }
        let Some(content) = self.read_content(element)? else { return Ok(None) };
        let text = content.text().trim();
        if text.starts_with('<') {
            return Err(element.reject_feature("XML as a value"));
        }
        let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
        if is_number || text.starts_with(['[', '{', '"']) || ["true", "false", "null"].contains(&text) {
            return self.chart.program.parse_expression(&content).map(Some);
        }
        Ok(Some(Expr::from_value(&content, Value::Text(text.split_whitespace().join(" ").into()))))
    }
}

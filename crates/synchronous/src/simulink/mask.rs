//! Masks, which give a block parameters of its own. Files of different ages store them in three ways.

use std::path::Path;
use std::rc::Rc;

use tickwright_core::diagnostic::Span;

use super::file::Node;
use crate::expression_languages::value::{Array, Value};
use crate::expression_languages::workspace::Workspace;

#[derive(Default)]
pub(crate) struct Mask<'a> {
    parameters: Vec<Parameter<'a>>,
    initialization: &'a str,
}

struct Parameter<'a> {
    name: &'a str,
    text: &'a str,
    style: &'a str,
    options: Vec<&'a str>,
    is_evaluated: bool,
}

impl<'a> Mask<'a> {
    pub(crate) fn from_block(block: &'a Node) -> Mask<'a> {
        let is_mask = |node: &&Node| {
            node.tag == "Mask" || ["ClassName", "$ClassName"].iter().any(|key| node.get_text(key) == "Simulink.Mask")
        };
        let Some(mask) = block.children.iter().find(is_mask) else { return Mask::from_properties(block) };
        let is_parameter = |node: &&Node| {
            node.tag == "MaskParameter" || node.get_property("Name").and(node.get_property("Value")).is_some()
        };
        let parameters = mask.descendants().filter(is_parameter).map(|node| {
            let options =
                node.descendants().flat_map(|it| &it.properties).filter(|(key, _)| key == "Option" || key == "Cell");
            Parameter {
                name: node.get_text("Name"),
                // A link to a library holds its own values.
                text: block
                    .get_property(node.get_text("Name"))
                    .filter(|_| block.get_property("SourceBlock").is_some())
                    .unwrap_or(node.get_text("Value")),
                style: node.get_text("Type"),
                options: options.map(|(_, option)| option.as_str()).collect(),
                is_evaluated: node.get_text("Evaluate") != "off",
            }
        });
        Mask { parameters: parameters.collect(), initialization: mask.get_text("Initialization") }
    }

    /// The oldest form: `MaskVariables "a=@1;b=&2;"`, where `@` marks what is evaluated.
    fn from_properties(block: &'a Node) -> Mask<'a> {
        let values: Vec<&str> = block.get_text("MaskValueString").split('|').collect();
        let mut in_brackets = false;
        let is_comma = |character: char| {
            in_brackets = (in_brackets || character == '(') && character != ')';
            character == ',' && !in_brackets
        };
        let styles: Vec<&str> = block.get_text("MaskStyleString").split(is_comma).collect();
        let parameters = block.get_text("MaskVariables").split(';').filter_map(|entry| {
            let (name, position) = entry.split_once('=')?;
            let index = position.get(1..)?.parse::<usize>().ok()?.checked_sub(1)?;
            let style = styles.get(index).unwrap_or(&"edit");
            let (style, options) = style.trim_end_matches(')').split_once('(').unwrap_or((style, ""));
            let text = block
                .get_property(name)
                .filter(|_| block.get_property("SourceBlock").is_some())
                .or(values.get(index).copied())?;
            Some(Parameter {
                name,
                text,
                style,
                options: options.split('|').collect(),
                is_evaluated: position.starts_with('@'),
            })
        });
        Mask { parameters: parameters.collect(), initialization: block.get_text("MaskInitialization") }
    }

    pub(crate) fn get_parameter_text(&self, name: &str) -> Option<&'a str> {
        self.parameters.iter().find(|parameter| parameter.name == name).map(|parameter| parameter.text)
    }

    /// The workspace of the blocks under the mask. Much of a mask only draws its icon, so what cannot be evaluated is
    /// an error only when it is used.
    pub(crate) fn build_workspace(&self, outer: &Rc<Workspace>, path: &str, directory: &Path) -> Rc<Workspace> {
        if self.parameters.is_empty() && self.initialization.is_empty() {
            return outer.clone();
        }
        let mut inner = Workspace::with_parent(outer);
        for Parameter { name, text, style, options, is_evaluated } in &self.parameters {
            let position = options.iter().position(|option| option == text);
            let value = match (*style, position) {
                _ if !is_evaluated => Ok(Value::Text(text.to_string())),
                ("checkbox", _) => Ok(Array::from_number(f64::from(*text == "on")).into()),
                ("popup" | "radiobutton", Some(position)) => Ok(Array::from_number(position as f64 + 1.0).into()),
                _ => outer.evaluate_expression(&Span::from_string(format!("{path}, {name}"), *text)),
            };
            match value {
                Ok(value) => inner.set_value(name, value),
                Err(error) => inner.mark_invalid(name, error),
            }
        }
        inner.try_run_script(
            &Span::from_string(format!("{path}, the mask's initialization"), self.initialization),
            directory,
        );
        Rc::new(inner)
    }
}

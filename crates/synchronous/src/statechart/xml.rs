//! XML elements whose values keep their source spans.

use roxmltree::{Document, Node};
use tickwright_core::diagnostic::{Error, Result, Span};

use super::chart::MAX_NESTING;

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub node: Node<'a, 'a>,
    file: &'a Span,
}

pub(super) fn parse_document(file: &Span) -> Result<Document<'_>> {
    Document::parse(file.text()).map_err(|cause| {
        let start: usize = file.text().split_inclusive('\n').take(cause.pos().row as usize - 1).map(str::len).sum();
        file.slice(start..start).error(format!("this is not well-formed XML: {cause}"))
    })
}

impl<'a> Element<'a> {
    pub(super) fn from_root(document: &'a Document<'a>, file: &'a Span) -> Result<Element<'a>> {
        let root = Element { node: document.root_element(), file };
        match root.iter_descendants().find(|element| element.node.ancestors().nth(MAX_NESTING).is_some()) {
            Some(element) => Err(element.span().error(format!("elements nest more than {MAX_NESTING} deep"))),
            None => Ok(root),
        }
    }

    pub(super) fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    /// The opening tag.
    pub(super) fn span(self) -> Span {
        let span = self.file.slice(self.node.range());
        span.slice(0..span.text().find('>').map_or(0, |end| end + 1))
    }

    pub(super) fn reject_feature(self, feature: impl std::fmt::Display) -> Error {
        self.span().error(format!("{feature} is not supported"))
    }

    pub(super) fn iter_children(self) -> impl Iterator<Item = Element<'a>> {
        self.node.children().filter(Node::is_element).map(move |node| Element { node, ..self })
    }

    pub(super) fn iter_descendants(self) -> impl Iterator<Item = Element<'a>> {
        self.node.descendants().filter(Node::is_element).map(move |node| Element { node, ..self })
    }

    pub(super) fn find_children(self, name: &'static str) -> impl Iterator<Item = Element<'a>> {
        self.iter_children().filter(move |child| child.name() == name)
    }

    pub(super) fn get_parent(self) -> Option<Element<'a>> {
        self.node.parent_element().map(|node| Element { node, ..self })
    }

    /// An attribute without a namespace.
    pub(super) fn get_attribute(self, name: &str) -> Option<Span> {
        let attribute = self.node.attributes().find(|it| it.name() == name && it.namespace().is_none())?;
        Some(self.file.slice(attribute.range_value()).with_unescaped_text(attribute.value()))
    }

    pub(super) fn has_attribute_value(self, name: &str, value: &str) -> bool {
        self.get_attribute(name).is_some_and(|span| span.text() == value)
    }

    pub(super) fn require_attribute(self, name: &str) -> Result<Span> {
        self.get_attribute(name)
            .ok_or_else(|| self.span().error(format!("`{}` needs the attribute `{name}`", self.name())))
    }

    /// The character data, unless it is blank.
    pub(super) fn get_text(self) -> Option<Span> {
        let nodes = || self.node.children().filter(Node::is_text);
        let text: String = nodes().filter_map(|node| node.text()).collect();
        let range = nodes().next()?.range().start..nodes().next_back()?.range().end;
        (!text.trim().is_empty()).then(|| self.file.slice(range).with_unescaped_text(&text))
    }
}

//! Small DOT graphs, laid out by layout-rs and drawn in the report's own style.

use std::fmt::Write;

use itertools::Itertools;
use layout::core::color::Color;
use layout::core::format::{ClipHandle, RenderBackend};
use layout::core::geometry::{Point, Position};
use layout::core::style::StyleAttr;
use layout::gv::parser::ast::{AttrStmt, AttrStmtTarget, AttributeList, Stmt};
use layout::gv::{DotParser, GraphBuilder};
use layout::std_shapes::shapes::{Element, ShapeKind};
use maud::{Html, html};
use tickwright_core::descriptor::Diagram;

use super::plot;
use crate::AnalysisResult;
use crate::terminal::truncate_text;

const MAX_GRAPHS: usize = 4;
/// A larger graph is unreadable, and its layout takes longer than most analyses.
const MAX_NODES: usize = 60;
const MAX_EDGES: usize = 110;
const MAX_BYTES: usize = 100_000;
const MAX_LABEL: usize = 36;
/// The width of a letter and the height of a line, as style.css sets them.
const CHARACTER_WIDTH: f64 = 7.3;
const LINE_HEIGHT: f64 = 15.0;

pub(crate) fn render_figures(analysis: &AnalysisResult) -> Html {
    let graphs = analysis.output.files.iter().filter(|(suffix, _)| suffix.ends_with("dot"));
    let graphs = graphs.unique_by(|(_, dot)| dot).take(MAX_GRAPHS);
    let Diagram { title, caption, is_shallow } = analysis.kind.diagram;
    html! {
        @for (ending, dot) in graphs {
            @let file = format!("{}.{ending}", analysis.name);
            @if let Some(picture) = render_dot(dot, is_shallow) {
                (plot::render_figure(title, &format!("{caption}Drawn from {file}."), &[], picture))
            } @else {
                p.source { "The graph in " a href=(file) { (file) } " is too large to draw here." }
            }
        }
    }
}

fn render_dot(dot: &str, is_shallow: bool) -> Option<Html> {
    let mut tree = (dot.len() <= MAX_BYTES).then(|| DotParser::new(dot).process().ok())??;
    let mut edges = 0;
    for statement in &mut tree.list.list {
        if let Stmt::Edge(edge) = statement {
            edges += edge.to.len();
            edge.list.list.iter_mut().for_each(|(_, value)| *value = truncate_text(value, MAX_LABEL));
        }
    }
    // The layout takes every letter to be as wide as the font is high.
    let mut narrow = AttributeList::new();
    narrow.add_attr("fontsize", "7");
    tree.list.list.insert(0, Stmt::Attribute(AttrStmt::new(AttrStmtTarget::Edge, narrow)));
    let mut builder = GraphBuilder::new();
    builder.visit_graph(&tree);
    let mut graph = builder.get();
    if !(1..=MAX_NODES).contains(&graph.num_nodes()) || edges > MAX_EDGES {
        return None;
    }
    // In a graph with few ranks, more padding between them keeps edges off the nodes.
    let padding = Point::new(24.0, if is_shallow { 90.0 } else { 34.0 });
    graph.iter_nodes().for_each(|node| fit_node_to_text(graph.element_mut(node), padding));
    let mut canvas = Canvas::default();
    graph.do_it(false, false, false, &mut canvas);
    Some(canvas.finish())
}

/// Makes a node a box as large as its text, with round ends if it was an ellipse.
fn fit_node_to_text(node: &mut Element, padding: Point) {
    let (ShapeKind::Box(text) | ShapeKind::Circle(text) | ShapeKind::DoubleCircle(text)) = &node.shape else { return };
    let lines: Vec<String> = text.lines().take(4).map(|line| truncate_text(line, MAX_LABEL)).collect();
    let widest = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
    let size = Point::new(widest as f64 * CHARACTER_WIDTH + 22.0, lines.len().max(1) as f64 * LINE_HEIGHT + 13.0);
    node.look.rounded = if matches!(node.shape, ShapeKind::Box(_)) { 3 } else { 14 };
    node.look.line_width += usize::from(matches!(node.shape, ShapeKind::DoubleCircle(_)));
    node.shape = ShapeKind::Box(lines.join("\n"));
    node.pos = Position::new(Point::zero(), size, Point::zero(), padding);
}

#[derive(Default)]
struct Canvas {
    shapes: Vec<Html>,
    /// Drawn last, so that no arrow crosses them out.
    texts: Vec<Html>,
    corners: Vec<Point>,
}

impl Canvas {
    fn finish(self) -> Html {
        let bounds = |coordinate: fn(&Point) -> f64| {
            let values = || self.corners.iter().map(coordinate);
            let low = values().fold(f64::MAX, f64::min).floor() - 8.0;
            (low, values().fold(f64::MIN, f64::max).ceil() + 8.0 - low)
        };
        let ((left, width), (top, height)) = (bounds(|point| point.x), bounds(|point| point.y));
        html! {
            div.scroll.graph tabindex="0" {
                svg viewBox={ (left) " " (top) " " (width) " " (height) }
                    style={ "max-width:" (width) "px;min-width:" ((width * 0.6).round()) "px" } {
                    @for part in self.shapes.iter().chain(&self.texts) { (part) }
                }
            }
        }
    }

    fn draw_arrowhead(&mut self, tip: Point, from: Point, style: &StyleAttr) {
        let back = from.sub(tip);
        let back = back.scale(9.0 / back.length().max(1e-9));
        let corners = [tip, tip.add(back.rotate(0.4)), tip.add(back.rotate(-0.4))].map(format_point).join(" ");
        self.shapes.push(html! { polygon.red[is_red(style)] points=(corners) {} });
    }
}

fn is_red(style: &StyleAttr) -> bool {
    style.line_color.to_web_color() == Color::fast("red").to_web_color()
}

fn format_point(point: Point) -> String {
    format!("{:.1},{:.1}", point.x, point.y)
}

impl RenderBackend for Canvas {
    fn draw_rect(&mut self, at: Point, size: Point, style: &StyleAttr, _: Option<String>, _: Option<ClipHandle>) {
        self.corners.extend([at, at.add(size)]);
        let is_filled = style.fill_color.is_some_and(|fill| fill.to_web_color() != Color::fast("white").to_web_color());
        self.shapes.push(html! {
            rect.red[is_red(style)].filled[is_filled].heavy[style.line_width > 1] x=(at.x.round()) y=(at.y.round())
                width=(size.x.round()) height=(size.y.round()) rx=(style.rounded) {}
        });
    }

    fn draw_circle(&mut self, centre: Point, size: Point, style: &StyleAttr, _: Option<String>) {
        let round = StyleAttr { rounded: size.y as usize / 2, ..style.clone() };
        self.draw_rect(centre.sub(size.scale(0.5)), size, &round, None, None);
    }

    fn draw_line(&mut self, start: Point, stop: Point, style: &StyleAttr, _: Option<String>) {
        self.draw_arrow(&[(start, start), (stop, stop)], false, (false, false), style, None, "");
    }

    fn draw_text(&mut self, centre: Point, text: &str, _: &StyleAttr) {
        let top = centre.y - (text.lines().count() as f64 - 1.0) * LINE_HEIGHT / 2.0;
        for (index, line) in text.lines().enumerate() {
            let at = Point::new(centre.x, top + index as f64 * LINE_HEIGHT);
            let half = Point::new(line.chars().count() as f64 * CHARACTER_WIDTH, LINE_HEIGHT).scale(0.5);
            self.corners.extend([at.sub(half), at.add(half)]);
            self.texts.push(html! { text x=(at.x.round()) y=(at.y.round()) { (line) } });
        }
    }

    /// The first pair is a point and the control point after it. Each later pair is a control point and its point.
    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        dashed: bool,
        heads: (bool, bool),
        style: &StyleAttr,
        _: Option<String>,
        text: &str,
    ) {
        let [first, second, rest @ ..] = path else { return };
        self.corners.extend(path.iter().flat_map(|(a, b)| [*a, *b]));
        let mut curve = format!(
            "M{} C{} {} {}",
            format_point(first.0),
            format_point(first.1),
            format_point(second.0),
            format_point(second.1)
        );
        rest.iter().for_each(|(control, end)| _ = write!(curve, " S{} {}", format_point(*control), format_point(*end)));
        self.shapes.push(html! { path.red[is_red(style)].dashed[dashed] d=(curve) {} });
        let last = rest.last().unwrap_or(second);
        for (_, tip, from) in [(heads.0, first.0, first.1), (heads.1, last.1, last.0)].into_iter().filter(|end| end.0) {
            self.draw_arrowhead(tip, from, style);
        }
        self.draw_text(path[path.len() / 2].0, text, style);
    }

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}

//! Escaping for Graphviz's DOT language.

/// Returns `text` as a quoted string that Graphviz displays literally.
pub fn quote_dot_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n"))
}

//! The `set` command.

use itertools::Itertools;
use tickwright_core::diagnostic::{Error, Result};
use tickwright_maude_syntax::{Module, PrintOptions, Tokens};
use tickwright_term::syntax::TermView;

use super::tracing::TracingOptions;

pub(crate) struct Options {
    pub show_command: bool,
    pub show_stats: bool,
    pub show_timing: bool,
    /// Each command starts with fresh rule cursors and a fresh `counter`.
    pub clear_rules: bool,
    pub clear_profile: bool,
    pub print_graph: bool,
    pub printing: PrintOptions,
    pub tracing: TracingOptions,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            show_command: true,
            show_stats: true,
            show_timing: true,
            clear_rules: true,
            clear_profile: true,
            print_graph: false,
            printing: PrintOptions::default(),
            tracing: TracingOptions::default(),
        }
    }
}

impl Options {
    pub(crate) fn set(&mut self, tokens: &Tokens, warnings: &mut Vec<Error>) -> Result<()> {
        let on = match tokens.texts().next_back() {
            Some("on") => true,
            Some("off") => false,
            _ => return Err(tokens.span().error("expected an option, then `on` or `off`")),
        };
        let name = tokens.texts().dropping_back(1).join(" ");
        let flag = match &*name {
            "show command" => &mut self.show_command,
            "show stats" => &mut self.show_stats,
            "show timing" => &mut self.show_timing,
            "clear rules" => &mut self.clear_rules,
            "clear profile" => &mut self.clear_profile,
            "print graph" => &mut self.print_graph,
            "print mixfix" => &mut self.printing.mixfix,
            "print flat" | "print flattened" => &mut self.printing.flat,
            "print with parentheses" | "print with parens" => &mut self.printing.with_parentheses,
            "print with aliases" => &mut self.printing.with_aliases,
            "print number" => &mut self.printing.number,
            "print rational" | "print rat" => &mut self.printing.rational,
            "print format" => &mut self.printing.format,
            "print attribute" | "print attr" => &mut self.tracing.print,
            "print attribute newline" | "print attr newline" => &mut self.tracing.print_newline,
            "profile" => &mut self.tracing.profile,
            "trace" => &mut self.tracing.trace,
            "trace mb" | "trace mbs" => &mut self.tracing.memberships,
            "trace eq" | "trace eqs" => &mut self.tracing.equations,
            "trace rl" | "trace rls" => &mut self.tracing.rules,
            "trace body" => &mut self.tracing.body,
            "trace substitution" => &mut self.tracing.substitution,
            "trace rewrite" => &mut self.tracing.rewrite,
            "trace select" => &mut self.tracing.only_selected,
            "break" => {
                warnings.extend(on.then(|| tokens.span().error("there is no debugger, so `set break` is ignored")));
                return Ok(());
            }
            // These change only what Maude shows, or when it frees memory.
            _ if matches!(tokens.text(0), "show" | "print" | "trace" | "verbose" | "clear") => return Ok(()),
            _ => return Err(tokens.span().error(format!("unknown option `{name}`"))),
        };
        *flag = on;
        Ok(())
    }

    pub(crate) fn format_term(&self, module: &Module, term: impl TermView) -> String {
        let mut text = String::new();
        module.print_into(&mut text, term, self.printing);
        text
    }
}

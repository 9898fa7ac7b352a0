//! Aldebaran files, and `graph` and `equivalence` as scenarios use them.

use super::{Case, to_windows_text};

const LATE_CHOICE: &str = "des (0, 3, 3)\n(0, coin, 1)\n(1, tea, 2)\n(1, coffee, 2)\n";
const EARLY_CHOICE: &str = "des (0, 4, 4)\n(0, coin, 1)\n(0, coin, 2)\n(1, tea, 3)\n(2, coffee, 3)\n";

fn run_graph(text: &str, keys: &str) -> Case {
    Case::run_analysis(&[("m.aut", text)], "", &format!("kind = 'graph'\n{keys}"))
}

fn run_equivalence(one: &str, other: &str, keys: &str) -> Case {
    Case::run_analysis(
        &[("m.aut", one), ("n.aut", other)],
        "",
        &format!("kind = 'equivalence'\nwith = 'n.aut'\n{keys}"),
    )
}

#[test]
fn parses_format_variants_of_other_tools() {
    let clean = "des (0, 3, 3)\n(0, \"send(1, 2)\", 1)\n(1, i, 2)\n(2, \"get !\"x\"\", 0)\n";
    for variant in [
        clean.to_owned(),
        to_windows_text(clean),
        "des(0,3,3)   \n(0,send(1, 2),1)\n\n(1,\"tau\",2)\n(2,get !\"x\",0)".into(),
        "des (9, 3, 4000000000)\n(9, send(1, 2), 3999999999)\n(3999999999, i, 6)\n(6, get !\"x\", 9)".into(),
        "DES (7, 4, 9)\n(8, \"get !\"x\"\", 7)\n(7, \"send(1, 2)\", 3)\n(3, \"i\", 8)\n(3, tau, 8)\n".into(),
    ] {
        assert_eq!(run_graph(&variant, "").directory.read("out/a.aut"), clean, "{variant}");
    }
}

#[test]
fn rejects_malformed_files_with_specific_error() {
    for (text, message) in [
        ("", "expected the header"),
        ("des (0, 2, 2)\n(0, a, 1)\n", "the header gives 2 transitions, but the file lists 1"),
        ("des (0, 1, 2)\n(0, a, 2)\n", "there is no state 2"),
        ("des (0, 1, 2)\n(0, \"a, 1)\n", "expected a transition"),
        ("des (0, 1, 3)\n(0, a, 1 1/2 2)\n", "probabilistic"),
        ("des (0, 99999999999999, 4000000000)\n", "but the file lists 0"),
    ] {
        run_graph(text, "").assert_rejected(2, message);
    }
}

#[test]
fn inequivalence_has_distinguishing_trace_or_formula() {
    assert_eq!(run_equivalence(LATE_CHOICE, EARLY_CHOICE, "modulo = 'trace'").run.status, 0);
    let strong = run_equivalence(LATE_CHOICE, EARLY_CHOICE, "");
    assert_eq!((strong.run.status, strong.read_cell("equivalent").as_str()), (1, "false"));
    assert!(strong.read_cell("detail").contains("satisfies: <coin>"), "{}", strong.read_cell("detail"));
    let without_tea = LATE_CHOICE.replace("(1, tea, 2)", "(1, coffee, 2)");
    assert_eq!(
        run_equivalence(LATE_CHOICE, &without_tea, "").read_cell("detail"),
        "only the model has the trace: coin; tea"
    );
    let without_witness = run_equivalence(LATE_CHOICE, &without_tea, "witness = false");
    assert_eq!((without_witness.run.status, without_witness.read_cell("detail").as_str()), (1, ""));
}

/// Milner's third tau law is the one that branching bisimulation does not have.
#[test]
fn weak_bisimulation_is_coarser_than_branching() {
    let short = "des (0, 4, 4)\n(0, a, 1)\n(1, b, 3)\n(1, i, 2)\n(2, c, 3)\n";
    let long = short.replace("(0, 4, 4)", "(0, 5, 4)") + "(0, a, 2)\n";
    assert_eq!(run_equivalence(short, &long, "modulo = 'weak'").read_cell("equivalent"), "true");
    assert_eq!(run_equivalence(short, &long, "modulo = 'branching'").read_cell("equivalent"), "false");
}

#[test]
fn labels_are_hidden_by_name_or_pattern() {
    assert_eq!(run_graph(LATE_CHOICE, "modulo = 'weak'\nhide = 'coin'").read_graph_size(), [2, 2]);
    assert_eq!(run_graph(LATE_CHOICE, "modulo = 'weak'\nhide = ['co*', 'tea']").read_graph_size(), [1, 0]);
    run_graph(LATE_CHOICE, "hide = 'cion'").assert_rejected(2, "did you mean `coin`");
}

#[test]
fn labels_are_escaped_in_dot_output() {
    let case = run_graph("des (0, 1, 2)\n(0, \"a\"]; x [\\N\", 1)\n", "");
    assert!(case.directory.read("out/a.dot").contains(r#"s0 -> s1 [label="a\"]; x [\\N"];"#));
}

#[test]
fn model_is_equivalent_to_its_aut_export() {
    for (name, text) in [
        ("m.ccl", include_str!("../reference_cases/queue-inside/depot.ccl")),
        ("m.abs", include_str!("../reference_cases/objects-awaiting/program.abs")),
        ("m.aut", EARLY_CHOICE),
    ] {
        for modulo in ["strong", "branching", "weak", "trace"] {
            let export = Case::run_analysis(&[(name, text)], "", &format!("kind = 'graph'\nmodulo = '{modulo}'"));
            let analysis = format!("kind = 'equivalence'\nwith = 'e.aut'\nmodulo = '{modulo}'");
            let case =
                Case::run_analysis(&[(name, text), ("e.aut", &export.directory.read("out/a.aut"))], "", &analysis);
            assert_eq!(case.read_cell("equivalent"), "true", "{name} modulo {modulo}");
        }
    }
}

#[test]
fn a_multi_action_is_a_multiset_of_actions() {
    let build_file = |label: &str| format!("des (0,1,2)\n(0,\"{label}\",1)\n");
    for (left, right, keys, expected) in [
        ("a|b", "b|a", "", "true"),
        ("a(x || y) | b", "b|tau|a(x || y)", "", "true"),
        ("a|a", "a", "", "false"),
        ("a(1)|b", "b", "hide = 'a'", "true"),
        ("a(1)|b", "tau", "hide = 'a'", "false"),
        ("a(1)|b", "tau", "hide = ['a', 'b']", "true"),
    ] {
        let case = run_equivalence(&build_file(left), &build_file(right), keys);
        assert_eq!(case.read_cell("equivalent"), expected, "{left} and {right} with {keys}");
    }
}

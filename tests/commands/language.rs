//! The parser's messages and limits, and files as users save them.

use super::common::TestDirectory;
use super::{assert_fails, extract_results, run_maude};

const TERMS: &str = "fmod T is protecting NAT . sort T . ops apple pear : -> T . op s : T -> T .
    op _+_ : T T -> T . op _;_ : T T -> T [assoc] . op size : T -> Nat . endfm\n";

#[test]
fn errors_report_token_span_and_suggestion() {
    let cases: [(&str, &[&str]); 7] = [
        ("red s(aple) .", &["`aple` is not an operator", "main.maude:3:7", "did you mean `apple`?"]),
        ("red size(1 < 2) .", &["main.maude:3:10", "needs a term of kind `[T]`"]),
        ("red s(apple .", &["main.maude:3:6", "never closed"]),
        ("red 1.5 .", &["add `protecting FLOAT .`"]),
        ("fmod U is sort A\n op a : -> A . endfm", &["main.maude:4:2", "is a period missing before `op`?"]),
        ("fmod U is pr T . eq size(X:T) = N:Nat . endfm", &["`N` is used before it is bound"]),
        ("fmod U is pr LSIT{Nat} . endfm", &["main.maude:3:14", "did you mean `LIST`?"]),
    ];
    for (text, parts) in cases {
        assert_fails(&run_maude(&format!("{TERMS}{text}\n")), 2, parts);
    }
}

#[test]
fn module_with_invalid_statement_is_not_evaluated() {
    let run = run_maude("fmod U is pr NAT . op f : Nat -> Nat . eq f(0) = oops . endfm\nred f(0) .");
    assert_fails(&run, 2, &["`oops`", "`U` has errors"]);
    assert!(extract_results(&run).is_empty());
}

#[test]
fn accepts_bom_crlf_and_ansi_escapes() {
    let clean = "load model-checker\n--- café\n(fmod A is\n  protecting NAT .\nendfm)\nselect FULL-MAUDE .\nloop init .
red 1 +\n 2 . --- sum\nquit\n";
    let copied = [clean.replace(' ', "\u{a0}"), format!("\x1b[32m{clean}\x1b[0m")];
    for text in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), clean.replace('\n', " \t\n\n")]
        .into_iter()
        .chain(copied)
    {
        let run = run_maude(&text);
        assert_eq!((extract_results(&run), run.status), (vec!["NzNat: 3"], 0), "{}", run.stderr);
    }
}

#[test]
fn string_literals_preserve_ansi_escapes() {
    let run = run_maude("--- 5\" \x1b[1mwide\n\x1b[32mred\x1b[0m in STRING : length(\"\x1b[1m\\\"\x07\") \x1b[0m.\n");
    assert_eq!((extract_results(&run), run.status), (vec!["NzNat: 6"], 0), "{}", run.stderr);
}

#[test]
fn deep_and_long_terms_are_read_and_printed() {
    let deep = format!("{}apple{}", "s(".repeat(100_000), ")".repeat(100_000));
    let long = ["apple", "s(pear)"].repeat(20_000).join(" ; ");
    let run = run_maude(&format!("{TERMS}red {deep} .\nred {long} ."));
    assert!(extract_results(&run) == [format!("T: {deep}"), format!("T: {long}")], "{}", run.stderr);
}

#[test]
fn rejects_exponentially_ambiguous_term() {
    let run = run_maude(&format!("{TERMS}red {} .", ["apple"; 5000].join(" + ")));
    assert_fails(&run, 2, &["too many parses", "parentheses"]);
}

#[test]
fn follows_long_load_chain_and_rejects_cycle() {
    let files = |last: &str| {
        let text = |number| if number == 300 { last.to_owned() } else { format!("load f{}\n", number + 1) };
        let files: Vec<_> = (0..=300).map(|number| (format!("f{number}.maude"), text(number))).collect();
        TestDirectory::with_files(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>())
            .run(&["run", "f0.maude"])
    };
    assert_eq!(extract_results(&files("red 2 * 3 .\n")), ["NzNat: 6"]);
    assert_fails(&files("load f7\n"), 2, &["f7.maude is loaded from within itself"]);
}

#[track_caller]
fn assert_warns(text: &str, warning: &str, expected_results: &[&str]) {
    let run = run_maude(text);
    assert_fails(&run, 0, &["warning", warning]);
    assert_eq!(extract_results(&run), expected_results);
}

#[test]
fn accepts_likely_mistakes_as_maude_does() {
    let ambiguous = "fmod M is sort S . ops a b c : -> S . op _+_ : S S -> S . endfm\nred a + b + c .";
    assert_warns(ambiguous, "a + (b + c)", &["S: (a + b) + c"]);
    assert_warns("red 1 .\n***( open\nred 2 .\n", "never closed", &["NzNat: 1"]);
    let idempotent = "fmod M is sort S . op a : -> S . op __ : S S -> S [assoc idem] . endfm\nred a a .";
    assert_warns(idempotent, "`idem` has no effect", &["S: a a"]);
    assert_warns("fmod M is sort A sort B . op b : -> B . endfm\nred b .", "expected a period", &["B: b"]);
    let lazy = "fmod M is sort S . ops a b : -> S . op f : S -> S [strat (2 0)] . op g : S -> S [strat (3 0)] .
        eq a = b . endfm\nred f(a) .\nred g(a) .";
    assert_warns(lazy, "has no argument 3", &["S: f(a)", "S: g(b)"]);
    let thawed = "mod M is sort S . ops a b : -> S . op f : S -> S [frozen (1 2)] . rl a => b . endm\nrew f(a) .";
    assert_warns(thawed, "has no argument 2", &["S: f(b)"]);
    let variables = "fmod M is pr NAT . vars A B Nat . var C : Nat . op f : Nat -> Nat . eq f(A) = A . endfm";
    assert_warns(&format!("{variables}\nred f(1) ."), "each word up to", &["NzNat: 1"]);
    assert_fails(&run_maude("fmod M is sort A op a : -> A . endfm"), 2, &["expected a period"]);
}

#[test]
fn full_maude_module_may_name_sort_of_importer() {
    let tags = "(fmod TAGS is sort Tag . subsort Tag < Oid . op t1 : -> Tag . endfm)\n";
    let lamps = "(omod LAMPS is inc TAGS . class Lamp | lit : Bool .
        rl < O:Oid : Lamp | lit : false > => < O:Oid : Lamp | lit : true > . endom)
        (rew < t1 : Lamp | lit : false > .)";
    assert_warns(&format!("{tags}{lamps}"), "`Oid` is not declared", &["Object: < t1 : Lamp | lit : true >"]);
    assert_fails(&run_maude(&format!("{tags}(red t1 .)")), 2, &["error: the sort `Oid` is not declared"]);
}

#[test]
fn keep_going_drops_invalid_statements() {
    let text = "fmod M is pr NAT . ops f g h : -> Nat .\neq f = 1 .\neq g = undeclared .\neq h = N:Nat .\nendfm
        red f + 1 .\nred g .\nred h .";
    let directory = TestDirectory::with_files(&[("main.maude", text)]);
    let run = directory.run(&["run", "main.maude", "--keep-going"]);
    assert_fails(&run, 2, &["main.maude:3", "main.maude:4"]);
    assert_eq!(extract_results(&run), ["NzNat: 2", "Nat: g", "Nat: h"]);
    assert!(extract_results(&directory.run(&["run", "main.maude"])).is_empty());
}

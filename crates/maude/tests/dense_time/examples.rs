//! Small models whose results follow by hand.

use std::cell::RefCell;
use std::rc::Rc;

use tickwright_core::diagnostic::Span;
use tickwright_core::limits::Limits;
use tickwright_maude::commands::{Diagnostic, Session};

use super::{get_first_row, load_model, run_analysis};

const FISCHER: &str = include_str!("../../../../scenarios/models/fischer.rtmaude");
const TWO_CRITICAL: &str =
    "never = '{< A:Oid : Process | at : critical > < B:Oid : Process | at : critical > C:Configuration}'";

/// A clock that can stop only strictly between 3 and 4.
const CLOCK: &str = "(tmod CLOCK is protecting POSRAT-TIME-DOMAIN .
  ops clock stopped : Time -> System [ctor] . vars R T : Time .
  crl [tick] : {clock(R)} => {clock(R + T)} in time T if T le 24 monus R [nonexec] .
  rl [reset] : clock(24) => clock(0) .
  crl [fail] : clock(R) => stopped(R) if R > 3 /\\ R < 4 .
endtm)";

/// Two clocks that run up to 10, with `statements` on line 5.
fn format_pair_model(domain: &str, statements: &str) -> String {
    format!(
        "tmod PAIR is protecting {domain}-TIME-DOMAIN-WITH-INF .
           ops run idle : Time Time -> System [ctor] . op done : -> System [ctor] . vars X Y T : Time .
           crl [tick] : {{run(X, Y)}} => {{run(X plus T, Y plus T)}} in time T if T le 10 monus X [nonexec] .

           {statements}
         endtm"
    )
}

fn analyze_model(text: &str, initial: &str, kind: &str, keys: &str) -> String {
    get_first_row(&*load_model(text, ""), initial, kind, keys).join(",")
}

fn run_commands(commands: &str) -> String {
    let (output, mut errors) = (Rc::new(RefCell::new(Vec::new())), String::new());
    let text = Span::from_string("test.rtmaude", format!("{CLOCK}\n(set tick dense .)\n{commands}"));
    Session::new(&Limits::default(), output.clone())
        .run_text(&text, &mut |(Diagnostic::Error(error) | Diagnostic::Warning(error))| errors += &error.render(false));
    String::from_utf8_lossy(&output.borrow()).into_owned() + &errors
}

#[test]
fn fischer_needs_strict_wait() {
    assert_eq!(analyze_model(FISCHER, "{processes(6)}", "invariant", TWO_CRITICAL), "true,,,complete");
    // The first enters after k, when the second may still write. That one enters after another k.
    let weak =
        analyze_model(&FISCHER.replace("strict = true", "strict = false"), "{processes(3)}", "invariant", TWO_CRITICAL);
    assert!(weak.starts_with("false,200,") && weak.ends_with("complete"), "{weak}");
}

#[test]
fn identifier_in_query_is_not_permuted() {
    for number in 1..=3 {
        let keys = format!("never = '{{< p({number}) : Process | at : critical > C:Configuration}}'");
        let row = analyze_model(FISCHER, "{processes(3)}", "invariant", &keys);
        assert!(row.starts_with("false,100,") && row.contains(&format!("owner({number})")), "{row}");
    }
}

#[test]
fn ordered_identifiers_are_not_permuted() {
    let model = "tomod ORDER is protecting POSRAT-TIME-DOMAIN . msgs a b : Nat -> Msg . msg done : -> Msg .
      vars I J : Nat . var C : Configuration . var T : Time .
      rl [tick] : {C} => {C} in time T [nonexec] . rl [pick] : a(I) => b(I) .
      crl [less] : a(I) b(J) => done if I < J . crl [greater] : a(I) b(J) => done done if I > J . endtom";
    for goal in ["{done}", "{done done}"] {
        assert!(analyze_model(model, "{a(1) a(2)}", "invariant", &format!("never = '{goal}'")).starts_with("false,0,"));
    }
}

#[test]
fn witness_has_rational_time_inside_open_interval() {
    let output =
        run_analysis(&*load_model(CLOCK, ""), "{clock(0)}", "invariant", "never = '{stopped(R:Time)}'").unwrap();
    assert_eq!(output.table.rows[0][1].to_string(), "3");
    let last = output.extra_tables[0].1.rows.last().unwrap();
    assert_eq!([3, 4, 5].map(|column| last[column].to_string()), ["3.5", "fail", "{stopped(7/2)}"]);
}

#[test]
fn time_bounds_limit_coverage() {
    let analyze = |kind, keys| analyze_model(CLOCK, "{clock(0)}", kind, keys);
    assert_eq!(analyze("invariant", "never = '{stopped(R:Time)}'\nuntil = 3"), "true,,,bounded");
    assert!(analyze("invariant", "never = '{stopped(R:Time)}'\nuntil = 3.001").starts_with("false,3,"));
    assert_eq!(analyze("delay", "to = '[fail]'"), "3,inf,inf,complete");
    assert_eq!(analyze("delay", "to = '[fail]'\nwithin = 27.25"), "3,inf,109/4,complete");
    assert_eq!(analyze("delay", "from = '[reset]'\nto = ['[reset]', 'end']"), "3,24,24,complete");
    assert_eq!(analyze("deadlock", "done = '{stopped(R:Time)} such that R:Time < 4'"), "false,,,complete");
    assert!(analyze("deadlock", "done = '{stopped(R:Time)} such that R:Time < 7/2'").starts_with("true,7/2,"));
}

#[test]
fn statements_outside_fragment_are_rejected_with_their_line() {
    let statements = [
        "crl run(X, Y) => done if X * Y > 5 .",
        "crl run(X, Y) => done if X + Y > 5 .",
        "crl run(X, Y) => done if floor(X) == 3 .",
        "rl run(N:Nat, Y) => done .",
        "rl run(s N:Nat, Y) => done .",
        "rl {run(X, Y)} => {run(X plus T, Y plus 2 * T)} in time T [nonexec] .",
        "crl run(X, Y) => done if idle(X, Y) => done .",
    ];
    for statement in statements {
        let model = load_model(&format_pair_model("POSRAT", statement), "");
        let error =
            run_analysis(&*model, "{run(0, 0)}", "invariant", "never = '{idle(X:Time, Y:Time)}'").expect_err(statement);
        assert_eq!(error.span().map(Span::line), Some(5), "{statement}");
        assert!(error.render(false).contains("choose a sampling mode"), "{statement}");
    }
}

#[test]
fn unreachable_statement_is_not_rejected() {
    let model = format_pair_model("POSRAT", "crl run(X, Y) => done if X > 11 /\\ X * Y > 5 .");
    assert_eq!(analyze_model(&model, "{run(0, 0)}", "invariant", "never = '{done}'"), "true,,,complete");
}

#[test]
fn sorts_and_memberships_split_clock_values() {
    let find_delay = |domain, statements| {
        analyze_model(&format_pair_model(domain, statements), "{run(0, 0)}", "delay", "to = '{done}'")
    };
    assert_eq!(find_delay("NAT", "rl run(Z:NzTime, Y) => done ."), "1,10,10,complete");
    assert_eq!(find_delay("NAT", "rl run(s s s N:Nat, Y) => done ."), "3,10,10,complete");
    assert_eq!(find_delay("POSRAT", "rl run(Z:Zero, Y) => done ."), "0,inf,0,complete");
    let membership = "sort Late . subsort Late < System . cmb run(X, Y) : Late if X ge 7/3 . rl {S:Late} => {done} .";
    assert_eq!(find_delay("POSRAT", membership), "7/3,10,10,complete");
}

#[test]
fn difference_of_clocks_is_exact() {
    let statements =
        "crl run(X, Y) => run(X, 0) if X ge 2 /\\ X le 4 . crl run(X, Y) => done if X monus Y ge 4 /\\ Y ge 1 .
      crl run(X, Y) => idle(0, 0) if X monus Y gt 4 .";
    let model = format_pair_model("POSRAT", statements);
    assert!(analyze_model(&model, "{run(0, 0)}", "invariant", "never = '{done}'").starts_with("false,5,"));
    assert_eq!(analyze_model(&model, "{run(0, 0)}", "invariant", "never = '{idle(0, 0)}'"), "true,,,complete");
}

#[test]
fn spurious_violation_with_stopped_clock_is_undecided() {
    // Y starts when X stops, so X + Y is the time, which Z also measures. A zone cannot hold that sum.
    let model = "tmod STOPWATCH is protecting POSRAT-TIME-DOMAIN .
      ops first second : Time Time Time -> System [ctor] . op done : -> System [ctor] . vars X Y Z T : Time .
      crl [tick] : {first(X, Y, Z)} => {first(X + T, Y, Z + T)} in time T if T le 4 monus X [nonexec] .
      crl [tick] : {second(X, Y, Z)} => {second(X, Y + T, Z + T)} in time T if T le 4 monus Y [nonexec] .
      rl [switch] : first(X, Y, Z) => second(X, Y, Z) .
      crl [finish] : second(X, Y, Z) => done if X ge 2 /\\ Y ge 2 /\\ Z lt 4 . endtm";
    let row = analyze_model(model, "{first(0, 0, 0)}", "invariant", "never = '{done}'");
    assert!(row.starts_with("unknown,") && row.ends_with(",approximate"), "{row}");
    let row = analyze_model(&model.replace("lt 4", "le 4"), "{first(0, 0, 0)}", "invariant", "never = '{done}'");
    assert!(row.starts_with("false,4,"), "{row}");
}

#[test]
fn copy_of_fixed_clock_is_constant() {
    let model =
        "tmod PERIODIC is protecting POSRAT-TIME-DOMAIN . op clock : Time Time -> System [ctor] . vars X P T : Time .
      crl [tick] : {clock(X, P)} => {clock(X plus T, P)} in time T if T le P monus X [nonexec] .
      rl [wrap] : clock(X, X) => clock(0, X) . endtm";
    assert_eq!(analyze_model(model, "{clock(0, 5)}", "delay", "from = '[wrap]'\nto = '[wrap]'"), "5,5,5,complete");
}

#[test]
fn fixed_ticks_mix_with_open_ticks() {
    let statements = "crl run(X, Y) => idle(X, 3) if X ge 8 . rl {idle(X, Y)} => {done} in time 10 monus X .";
    assert_eq!(
        analyze_model(&format_pair_model("POSRAT", statements), "{run(0, 0)}", "delay", "to = '{done}'"),
        "10,inf,10,complete"
    );
}

#[test]
fn other_analyses_ask_for_sampling_mode() {
    for (kind, keys) in
        [("ltl", "formula = '[] true'"), ("count", "holds = '[tick]'\nto = 'end'"), ("trace", "until = 5")]
    {
        let error = run_analysis(&*load_model(CLOCK, ""), "{clock(0)}", kind, keys).expect_err(kind);
        assert!(error.render(false).contains("choose a sampling mode"), "{}", error.render(false));
    }
}

#[test]
fn commands_search_symbolically() {
    let cases = [
        ("(utsearch {clock(0)} =>* {stopped(R:Time)} .)", "R:Time --> 7/2\n\nNo more solutions"),
        ("(utsearch {clock(0)} =>* {clock(R:Time)} such that R:Time > 24 .)", "No solution"),
        ("(utsearch {clock(0)} =>+ {clock(0)} .)", "Solution 1"),
        ("(utsearch {clock(0)} =>! {S:System} .)", "S:System --> stopped(7/2)"),
        ("(tsearch {clock(0)} =>* {stopped(R:Time)} in time <= 3 .)", "No solution"),
        ("(tsearch {clock(0)} =>* {clock(24)} in time < 24 .)", "No solution"),
        ("(tsearch [1] {clock(0)} =>* {clock(1)} in time > 30 .)", "TIME_ELAPSED:Time --> 49"),
        ("(tsearch {clock(0)} =>* {stopped(R:Time)} in time-interval between >= 4 and <= 27 .)", "No solution"),
        ("(find earliest {clock(0)} =>* {clock(5)} .)", "Result: {clock(5)} in time 5"),
        ("(find earliest {clock(0)} =>* {stopped(R:Time)} .)", "times approach 3."),
        ("(find latest {clock(5)} =>* {clock(0)} with no time limit .)", "Result: {clock(0)} in time 19"),
        ("(find latest {clock(5)} =>* {clock(0)} in time < 19 .)", "there is a path in which"),
        ("(find latest {clock(0)} =>* {clock(24)} with no time limit .)", "there is a path in which"),
        ("(trew {clock(0)} in time <= 5 .)", "the tick mode is `dense`"),
    ];
    for (command, expected) in cases {
        let output = run_commands(command);
        assert!(output.contains(expected), "{command}\n{output}");
    }
}

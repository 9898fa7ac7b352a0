//! ABS: evaluation, and each method of deciding deadlock.

use super::{Case, to_windows_text};

const BLOCKING: &str = include_str!("../reference_cases/objects-blocking/program.abs");

fn run_abs(program: &str, keys: &str, analysis: &str) -> Case {
    Case::run_analysis(&[("m.abs", program)], keys, analysis)
}

fn run_deadlock(program: &str) -> Case {
    Case::run_with_options(&[("m.abs", program)], "", "kind = 'deadlock'", &["--max-states", "250"])
}

#[track_caller]
fn assert_verdict(program: &str, verdict: &str, note: &str) {
    let case = run_deadlock(program);
    let status = match verdict {
        "false" => 0,
        "unknown" => 3,
        _ => 1,
    };
    assert_eq!((case.read_cell("deadlock").as_str(), case.run.status), (verdict, status), "{}", case.run.stdout);
    let output = (case.run.stdout.clone() + &case.run.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(output.contains(note) || case.read_cell("detail").contains(note), "{output}");
}

#[test]
fn deadlock_report_lists_calls_and_lines() {
    for program in [BLOCKING.to_owned(), to_windows_text(BLOCKING)] {
        let case = run_deadlock(&program);
        assert_eq!(
            case.read_column("detail"),
            ["north.answer (called on line 8) needs the processor of north.ask; \
              north.ask (line 8) blocks on south.answer; \
              south.answer (called on line 8) needs the processor of south.ask; \
              south.ask (line 8) blocks on north.answer"]
        );
        assert_eq!(case.read_table_column("a.witness", "label"), ["", "main.block", "north.ask", "south.ask"]);
        assert!(case.read_table_column("a.witness", "state")[1].contains("north.ask(other = south) called on line 21"));
    }
}

#[test]
fn local_object_shares_creator_processor() {
    let program = |new: &str, call: &str| format!("class C {{ Unit m() {{}} }} {{ I o = {new} C(); {call} }}");
    let get = "Fut<Unit> f = o!m(); f.get;";
    assert_verdict(&program("new", get), "false", "");
    assert_verdict(&program("new local", get), "true", "main.block (line 1) blocks on o.m");
    assert_verdict(&program("new local", "o.m();"), "false", "");
    assert_verdict(&program("new local", "await o!m();"), "false", "");
}

/// Pending calls to `note` grow without bound, and static analysis cannot exclude the cycle that `test` may prevent.
fn build_unbounded_calls_program(test: &str) -> String {
    format!(
        "class Desk {{
           Bool asks = False; Int seen = 0;
           Unit pump(Desk other) {{ other!note(this); this!pump(other); }}
           Unit note(Desk from) {{ seen = seen + 1; if ({test}) {{ from.answer(); }} }}
           Unit ask(Desk other) {{ other.answer(); this!ask(other); }}
           Unit answer() {{}}
         }}
         {{ Desk a = new Desk(); Desk b = new Desk(); a!pump(b); a!ask(b); }}"
    )
}

#[test]
fn coverability_proves_unbounded_calls_deadlock_free() {
    assert_verdict(&build_unbounded_calls_program("asks"), "false", "proved by coverability");
}

#[test]
fn deadlock_with_unbounded_calls_is_confirmed_or_possible() {
    assert_verdict(&build_unbounded_calls_program("seen == 3"), "true", "b.note (line 4) blocks on a.answer");
    assert_verdict(&build_unbounded_calls_program("seen < 0"), "possible", "rests on abstracted data");
}

#[test]
fn input_or_time_dependent_deadlock_is_reported_as_possible() {
    let program = |before: &str| {
        format!("class C {{ Unit m() {{}} }} {{ I o = new local C(); {before} {{ Fut<Unit> f = o!m(); f.get; }} }}")
    };
    assert_verdict(&program("if (readln() == \"yes\")"), "possible", "");
    assert_verdict(&program("await duration(1, 2);"), "possible", "");
    assert_verdict(&program("if (random(3) == 2)"), "true", "");
    assert_verdict(&program("if (random(3) == 3)"), "false", "");
}

#[test]
fn static_analysis_proves_programs_with_unbounded_objects() {
    let chain = "class C { Unit m() { I next = new C(); Fut<Unit> f = next!m(); f.get; } } { I c = new C(); c!m(); }";
    assert_verdict(chain, "false", "proved from the program's text");
    let waiting = "class C { Unit m() { this!m(); await this!m(); } } { I c = new C(); c!m(); }";
    assert_verdict(waiting, "false", "proved from the program's text");
}

#[test]
fn undecided_program_yields_unknown() {
    let program = "class C { Unit grow(I last) { I next = new C(); next!grow(this); last!ask(this); }
        Unit ask(I next) { next.answer(); } Unit answer() {} } { I a = new C(); I b = new C(); a!grow(b); }";
    assert_verdict(program, "unknown", "objects may be made without bound");
}

#[test]
fn finds_long_cycle_in_large_state_space() {
    let program = "class Fork { Unit first(Fork next) { next.second(); } Unit second() {} }
        class Diner(Fork left, Fork right) { Unit run() { await left!first(right); this!run(); } }
        { Fork start = new Fork(); Fork left = start; Int n = 1;
          while (n < 30) { Fork right = new Fork(); new Diner(left, right); left = right; n = n + 1; }
          new Diner(left, start); }";
    assert_eq!(run_deadlock(program).read_cell("detail").matches("blocks on").count(), 30);
}

#[test]
fn permanently_false_await_condition_is_a_deadlock() {
    let program = |last: &str| {
        format!(
            "class Gate {{ Bool open = False; Unit pass() {{ await open; }} Unit unlock() {{ open = True; }} }}
             class Clock(Gate gate) {{ Unit run() {{ this!run(); }} }}
             {{ Gate gate = new Gate(); new Clock(gate); gate!pass(); {last} }}"
        )
    };
    assert_verdict(&program("gate!unlock();"), "false", "");
    assert_verdict(&program(""), "true", "gate.pass (line 1) awaits a condition");
    assert_eq!(run_abs(&program(""), "", "kind = 'deadlock'\nconditions = false").read_cell("deadlock"), "false");
}

#[test]
fn escaping_futures_can_form_await_cycle() {
    let program = "class C { Fut<Unit> later; Unit run() { Fut<Unit> f = this!one(); later = this!two(f); }
        Unit one() { await later?; } Unit two(Fut<Unit> f) { await f?; } } { new C(); }";
    assert_verdict(program, "true", "C.one (line 2) awaits C.two; C.two (line 2) awaits C.one");
}

#[test]
fn data_and_statements_compute_as_in_abs() {
    for (statements, value) in [
        ("r = foldl((Int a, Int b) => a * k + b)(map(abs)(list[-1, 2]), 0);", "30"),
        ("r = lookupDefault(put(map[Pair(1, 2)], 1, 7 / 2), 1, 0);", "7/2"),
        ("r = size(union(set[2, 1], set[1, 3])) + area(Box(2, 3));", "9"),
        ("r = 0; foreach (v, i in list[5, 6]) { r = r + v * i; }", "6"),
        ("switch (Box(k, 4)) { Dot => r = 0; Box(k, h) => r = h; }", "4"),
        ("r = `k is $k + 1$\\$`;", "\"k is 11$\""),
        ("r = this.factorial(5);", "120"),
        ("r = 0; while (r < 1000) { r = r + 1; }", "1000"),
    ] {
        let program = format!(
            "module M; data Shape = Dot | Box(Int width, Int);
             def Int area(Shape s) = case s {{ Box(_, h) => width(s) * h; _ => 0; }};
             class C(Int k) {{ Rat r; Unit run() {{ {statements} }}
               Int factorial(Int n) {{ Int p = 1; if (n > 0) {{ p = this.factorial(n - 1); p = p * n; }} return p; }} }}
             {{ I c = new C(10); }}"
        );
        let last = run_abs(&program, "", "kind = 'trace'").read_column("state").pop().unwrap();
        assert_eq!(last, format!("all tasks have ended | c(k = 10, r = {value})"), "{statements}");
    }
}

#[test]
fn generic_analyses_support_fields_random_and_parameters() {
    let program = "def Int sides() = 6; class Die { Int face = 0; Unit run() { face = 1 + random(sides()); } }
        { I die = new Die(); }";
    let reach = run_abs(program, "parameters.sides = [2, 4]", "kind = 'reach'\nto = 'die.face == 1'");
    assert_eq!(reach.read_column("max"), ["0.5", "0.25"]);
    let mean = run_abs(program, "", "kind = 'estimate'\nruns = 1000\nmeasures.face = { final = 'die.face' }");
    assert!((mean.read_cell("estimate").parse::<f64>().unwrap() - 3.5).abs() < 0.2);
    assert_eq!(run_abs(program, "", "kind = 'invariant'\nalways = 'die.face <= sides()'").read_cell("holds"), "true");
    assert_eq!(
        run_abs(program, "", "kind = 'invariant'\nnever = '[die.run] tasks(die) == 0'").read_cell("holds"),
        "false"
    );
    run_abs(program, "", "kind = 'reach'\nto = 'die.fase == 1'").assert_rejected(2, "did you mean `face`");
}

#[test]
fn invalid_program_error_includes_location() {
    let deep = format!("{{ Int n = {}", "(".repeat(100_000));
    for (program, message) in [
        ("class C {}", "no main block"),
        ("{ Int count = 1; cuont = 2; }", "did you mean `count`"),
        ("class C { Unit m() {} } { I c = new C(); c!m(1); }", "`m` takes 0 arguments, not 1"),
        ("class C(Int n) {} { new C(); }", "`C` takes 1 argument"),
        ("{ Int n = 1 + True; }", "does not apply to 1 and True"),
        ("{ try { skip; } catch { _ => skip; } }", "exception handlers are not supported"),
        ("{ String s = `a $b`; }", "no closing `$`"),
        ("[Scheduler: first(queue)] class C {} { skip; }", "user-defined schedulers are not supported"),
        ("{ /* ", "never closed"),
        (&deep, "nests more than"),
    ] {
        let case = run_deadlock(program);
        case.assert_rejected(2, message);
        case.assert_rejected(2, "m.abs:1:");
    }
}

#[test]
fn constructor_does_not_match_library_constructor_of_same_name() {
    assert_verdict("data Odd = Cons(Int); { Int n = length(Cons(1)); await n == 0; }", "false", "");
}

#[test]
fn non_terminating_function_yields_unknown() {
    assert_verdict("def Int f(Int n) = f(n + 1); { Int n = f(0); }", "false", "proved from the program's text");
    let program = "def Int f(Int n) = f(n + 1); { Int n = f(0); await n > 0; }";
    assert_verdict(program, "unknown", "has not ended");
}

#[test]
fn an_uncaught_exception_kills_its_object() {
    let build_program = |body: &str| {
        format!(
            "class C {{ Unit fail() {{ {body} }} Unit poke(Gate g) {{ g!release(); }} }}
             class G {{ Bool open = False; Unit release() {{ open = True; }} Unit pass() {{ await open; }} }}
             {{ I c = new C(); Gate g = new G(); g!pass(); Fut<Unit> f = c!fail(); await f?; c!poke(g); }}"
        )
    };
    assert_verdict(&build_program("skip;"), "false", "");
    for body in ["assert False;", "Rat r = 1 / 0;", "I nobody = null; nobody!fail();"] {
        assert_verdict(&build_program(body), "true", "uncaught exception in c.fail (line 1) kills c");
        assert_eq!(
            run_abs(&build_program(body), "", "kind = 'invariant'\nnever = 'dead(c)'").read_cell("holds"),
            "false"
        );
    }
}

#[test]
fn an_uncaught_exception_is_a_finding_without_a_deadlock() {
    for program in [
        "{ assert False; }",
        "{ await duration(1, 1); assert False; }",
        "class C { Int n = 0; Unit run() { n = n + 1; assert n < 400; this!run(); } } { new C(); }",
    ] {
        let case = run_abs(program, "", "kind = 'deadlock'");
        assert_eq!((case.read_cell("deadlock").as_str(), case.run.status), ("false", 1), "{program}");
        assert!((case.run.stdout + &case.run.stderr).contains("uncaught exception"), "{program}");
    }
}

#[test]
fn an_await_on_fields_is_a_scheduling_point_even_if_its_guard_holds() {
    let program = "class C { Bool open = False;
        Unit pass() { open = True; this!close(); await open; } Unit close() { open = False; } }
        { I c = new C(); c!pass(); }";
    assert_verdict(program, "true", "c.pass (line 2) awaits a condition");
}

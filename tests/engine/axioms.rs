//! Interactions of axioms with memberships, lazy operators and each other. The expected values are Maude's.

use super::{collect_results, run_maude};

/// The values of the one variable of the searches in `text`.
fn run_search(text: &str) -> Vec<String> {
    let run = run_maude(text, &[]);
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.stdout.lines().filter_map(|line| Some(line.split_once(" --> ")?.1.to_owned())).collect()
}

#[test]
fn membership_partitions_subject_among_variables() {
    for axioms in ["assoc comm", "assoc"] {
        let text = format!(
            "fmod M is sort T . ops a b : -> T . op odd : -> [T] . op __ : [T] [T] -> [T] [{axioms}] .
               vars X Y : T . mb X Y : T .
             endfm
             reduce a a b b .
             reduce a b odd ."
        );
        assert_eq!(collect_results(&text), ["T: a a b b", "[T]: a b odd"], "{axioms}");
    }
}

#[test]
fn collapsing_membership_terminates_under_lazy_operator() {
    let text = "fmod M is sorts E P T . subsorts E P < T . op a : -> E . ops e q : -> T . vars U V : E .
        op u : T T -> T [id: e strat (1 0)] . eq u(q, q) = q . mb u(U, V) : P .
      endfm
      reduce u(a, u(q, a)) .
      reduce u(a, a) .";
    assert_eq!(collect_results(text), ["T: u(a, u(q, a))", "P: u(a, a)"]);
}

#[test]
fn idempotence_respects_equation_order() {
    for (strategy, equations, result) in [
        ("", "eq U U = U [owise] . eq n(I) n(J) = n(I + J) .", "E: n(2)"),
        ("", "eq n(I) n(J) = n(I + J) . eq U U = U .", "E: n(2)"),
        ("", "eq U U = U . eq n(I) n(J) = n(I + J) .", "E: n(1)"),
        ("strat (0)", "eq U U = U .", "E: n(1)"),
    ] {
        let text = format!(
            "fmod M is protecting NAT . sorts E T . subsort E < T . op n : Nat -> E . var U : E . vars I J : Nat .
               op __ : T T -> T [assoc comm {strategy}] . {equations}
             endfm
             reduce n(1) n(1) ."
        );
        assert_eq!(collect_results(&text), [result], "{equations}");
    }
}

#[test]
fn idempotence_applies_to_submultisets_of_the_sort() {
    for pairs in ["op __ : E E -> P [ditto] .", "mb U:E V:E : P ."] {
        let text = format!(
            "fmod M is sorts E P T . subsorts E P < T . ops a b : -> E . op __ : T T -> T [assoc comm] . {pairs}
               eq X:P X:P = X:P .
             endfm
             reduce a b a b ."
        );
        assert_eq!(collect_results(&text), ["P: a b"], "{pairs}");
    }
}

#[test]
fn rule_checks_membership_sort_of_remainder() {
    let text = "mod M is sorts E G T W . subsorts E G < T . ops a b c : -> E . op none : -> T . op w : T -> W .
        op __ : [T] [T] -> [T] [assoc comm id: none] . mb U:E U:E : G . rl a X:G => b X:G .
      endm
      search w(a c) =>1 w(X:[T]) .
      search w(a c c) =>1 X:[W] .";
    assert_eq!(run_search(text), ["w(b c c)"]);
}

#[test]
fn collapsing_rule_applies_inside_lists_and_numbers() {
    let module = |rule: &str| {
        format!(
            "mod M is protecting NAT . sorts L S W . subsorts Nat < L < S . ops a b c x : -> L . op none : -> S .
               op _;_ : L L -> L [assoc] . op __ : S S -> S [assoc comm id: none] . op w : S -> W .
               var S : S . var N : Nat . {rule}
             endm\n"
        )
    };
    let lists = module("rl (a ; b) S => c S .");
    assert_eq!(run_search(&format!("{lists}search w(x (x ; a ; b ; x) (a ; b)) =>! w(S) .")), ["c x x ; c ; x"]);
    assert_eq!(collect_results(&format!("{lists}rewrite x ; a ; b .\nfrewrite a ; b ; x .")), ["L: x ; c", "L: c ; x"]);
    let numbers = module("crl N S => (N + 10) S if N == 2 .");
    assert_eq!(run_search(&format!("{numbers}search w(4 1) =>1 w(S) .")), ["1 14"]);
}

#[test]
fn rewrite_binds_collector_variables_as_maude_does() {
    for (axioms, rule, subject, result) in [
        ("assoc", "rl a X => g(X)", "a b c d", "g(b c d)"),
        ("assoc", "crl a X => g(X) if X =/= a", "a b c d", "g(b) c d"),
        ("assoc", "rl U U X => g(X)", "b b c d", "g(c) d"),
        ("assoc id: e", "rl a X => g(X)", "a b c d", "g(b) c d"),
        ("assoc id: e", "rl a U X => g(X)", "a b c d", "g(c d)"),
        ("assoc comm", "crl a X => g(X) if X =/= a", "a b c d", "g(b c d)"),
        ("assoc comm", "rl U U X => g(X)", "b b c d", "g(c d)"),
        ("assoc comm", "rl f(U) U X => g(X)", "f(a) a c d", "d g(c)"),
        ("assoc comm id: e", "crl a U X => g(X) if U =/= a", "a b c d", "c d g(e)"),
    ] {
        let text = format!(
            "mod M is sorts E T . subsort E < T . ops a b c d : -> E . op e : -> T . op f : T -> E . op g : T -> T .
               op __ : T T -> T [{axioms}] . var X : T . var U : E . {rule} .
             endm
             rewrite [1] {subject} ."
        );
        assert_eq!(collect_results(&text), [format!("T: {result}")], "{axioms}: {rule}");
    }
}

#[test]
fn reduced_and_unreduced_lazy_arguments_yield_one_state() {
    for wrapped in ["#", "c(#)", "a + c(c(#))"] {
        let [variable, written] = ["X", "f(a)"].map(|inner| wrapped.replace('#', inner));
        let text = format!(
            "mod M is sort S . ops a b : -> S . ops c f g : S -> S . op z : S -> S [strat (0)] .
               op _+_ : S S -> S [assoc comm] . var X : S .
               eq f(b) = b . rl g(X) => z({variable}) . rl g(X) => z({written}) .
             endm
             search g(f(a)) =>+ z(X) ."
        );
        assert_eq!(run_search(&text), [written]);
    }
}

#[test]
fn negative_literals_are_ordered_among_symbolic_negations() {
    let text = "fmod M is protecting INT . op x : -> Nat . op _;_ : Int Int -> Int [assoc comm] . endfm
      reduce -2 ; - s x ; -1 .";
    assert_eq!(collect_results(text), ["Int: -1 ; - s x ; -2"]);
}

#[test]
fn unused_collectors_still_constrain_sorts() {
    let text = "
        fmod M is sorts Element Set Other . subsorts Element < Set < Other .
          ops a b c : -> Element [ctor] . op x : -> Other [ctor] . op none : -> Set [ctor] .
          op __ : Other Other -> Other [ctor assoc comm id: none] . op __ : Set Set -> Set [ctor ditto] .
          ops inSet inAny : Element Other -> Bool . var E : Element . vars S T : Set . var O : Other .
          eq inSet(E, S E T) = true . eq inSet(E, O) = false [owise] .
          eq inAny(E, S E O) = true . eq inAny(E, O) = false [owise] .
        endfm
        reduce inSet(a, a) .
        reduce inSet(a, a b c) .
        reduce inSet(a, b c) .
        reduce inSet(a, a b x) .
        reduce inAny(a, a b x) .
        reduce inAny(a, b x) .";
    let expected = [true, true, false, false, true, false].map(|value| format!("Bool: {value}"));
    assert_eq!(crate::collect_results(text), expected);
}

/// Each law requires an operator among the elements, and the last step creates the element that the first law needs.
#[test]
fn list_laws_apply_whichever_element_is_present() {
    let text = "
        fmod M is protecting INT . sort List . subsort Int < List . ops a b : -> List [ctor] .
          ops f g : List -> List [ctor] . op __ : List List -> List [ctor assoc] . var N : NzNat . var L : List .
          eq a 0 = b . eq a (- N) = a 0 . eq f(L) a = g(L) . eq g(L) 7 = a -2 .
        endfm
        reduce b a 0 b .
        reduce b a -5 b .
        reduce f(b) a 7 b .
        reduce a 1 b .";
    assert_eq!(crate::collect_results(text), ["List: b b b", "List: b b b", "List: b b", "List: a 1 b"]);
}

/// The identity has the sort of an element, and in the second module a constructor that other elements have too.
#[test]
fn attaching_the_identity_leaves_a_list_unchanged() {
    let text = "
        fmod CONSTANT is sorts Elt List . subsort Elt < List . ops a b nil : -> Elt [ctor] .
          op __ : List List -> List [ctor assoc id: nil] . ops prepend append : Elt List -> List .
          var E : Elt . var L : List . eq prepend(E, L) = E L . eq append(E, L) = L E .
        endfm
        reduce prepend(nil, a b) .
        reduce append(nil, a) .
        reduce prepend(a, nil) .
        fmod COMPOUND is sorts Elt List . subsort Elt < List . ops a b : -> Elt [ctor] . op f : Elt -> Elt [ctor] .
          op __ : List List -> List [ctor assoc id: f(a)] . ops prepend append : Elt List -> List .
          var E : Elt . var L : List . eq prepend(E, L) = f(E) L . eq append(E, L) = L f(E) .
        endfm
        reduce prepend(a, b b) .
        reduce append(a, b b) .
        reduce prepend(b, f(a)) .";
    assert_eq!(collect_results(text), ["List: a b", "Elt: a", "Elt: a", "List: b b", "List: b b", "Elt: f(b)"]);
}

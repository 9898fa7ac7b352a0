//! Each optimization of the engine, against the same computation in Rust or a closed form. Inputs come in two sizes, as
//! a short run is interpreted and a long one is compiled and garbage-collected.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::collect_results;

#[test]
fn tail_recursion_modulo_cons_computes_correct_sorts() {
    let module = "fmod M is protecting NAT . sort L . op nil : -> L [ctor] . op c : Nat L -> L [ctor] .
      op odd : -> [L] . op fill : Nat [L] -> L . op size : [L] Nat -> Nat . op sound : [L] -> Nat .
      vars N K : Nat . var X : [L] .
      eq fill(0, X) = X . eq fill(s N, X) = c(N, c(N, fill(N, X))) .
      eq size(c(N, X), K) = size(X, s K) . eq size(X, K) = K [owise] .
      eq sound(c(N, X)) = (if X :: L then 1 else 0 fi) + sound(X) . eq sound(X) = 0 [owise] .
    endfm\n";
    for count in [1, 100_000] {
        let commands = ["size(fill(#, odd), 0)", "sound(fill(#, nil))", "sound(fill(#, odd))"];
        let commands = commands.map(|term| format!("reduce {} .\n", term.replace('#', &count.to_string())));
        let cells = format!("NzNat: {}", 2 * count);
        assert_eq!(collect_results(&(module.to_owned() + &commands.concat())), [&cells, &cells, "Zero: 0"]);
    }
}

#[test]
fn strings_sharing_a_buffer_are_independent() {
    for count in [3, 20_000] {
        let text = format!(
            "fmod M is protecting CONVERSION . op go : Nat String Nat -> String . vars N K : Nat . var S : String .
               eq go(0, S, K) = S + string(K, 10) .
               eq go(s N, S, K) = go(N, if N rem 3 == 0 then string(N, 10) + S else substr(S, 1, 500) + string(N, 10) fi,
                                     K + length(S + \"x\") + (if (S + \"a\") < (S + \"b\") then 1 else 0 fi)) .
             endfm
             reduce go({count}, \"start\", 0) ."
        );
        let (mut expected, mut total) = ("start".to_owned(), 0);
        for number in (0..count).rev() {
            total += expected.len() + 2;
            let cut = &expected[1..expected.len().min(501)];
            expected = if number % 3 == 0 { format!("{number}{expected}") } else { format!("{cut}{number}") };
        }
        assert_eq!(collect_results(&text), [format!("String: \"{expected}{total}\"")]);
    }
}

#[test]
fn a_sum_of_large_fractions_telescopes() {
    let text = "fmod M is protecting RAT . op go : Nat Rat -> Rat . var N : Nat . var R : Rat .
        eq go(0, R) = R . eq go(s N, R) = go(N, R + 1 / 2 ^ s N) .
      endfm
      reduce go(3000, 0) + 1 / 2 ^ 3000 .";
    assert_eq!(collect_results(text), ["NzNat: 1"]);
}

#[test]
fn large_set_supports_insert_and_delete() {
    for count in [20, 30_000] {
        let text = format!(
            "fmod M is protecting SET{{Nat}} . op go : Nat Nat Set{{Nat}} -> Set{{Nat}} . vars N K : Nat . var S : Set{{Nat}} .
               eq go(0, K, S) = S .
               eq go(s N, K, S) = go(N, K * 75 rem 65537, if K rem 999 in S then delete(K rem 999, S) else insert(K rem 999, S) fi) .
             endfm
             reduce go({count}, 1, empty) ."
        );
        let mut set = BTreeSet::new();
        for key in std::iter::successors(Some(1), |key| Some(key * 75 % 65537)).take(count) {
            if !set.remove(&(key % 999)) {
                set.insert(key % 999);
            }
        }
        assert_eq!(collect_results(&text), [format!("NeSet{{Nat}}: {}", set.iter().join(", "))]);
    }
}

#[test]
fn rule_index_finds_rules_by_any_path() {
    let (rules, steps) = (90, 3000);
    let shapes = [
        ("f(#, X)", "f(#, X)"),
        ("g(h(p#) ; Q, X)", "g(Q ; h(p#), X)"),
        ("k(m(p#, X) C)", "k(m(p#, X) C)"),
        ("m(p#, X)  o(0)", "m(p#, X) o(0)"),
    ];
    let objects = (0..100).map(|index| format!("o({index})")).join(" ");
    let starts =
        ["f(0, 0)".into(), "g(h(p0), 0)".into(), format!("k(m(p0, 0) {objects})"), format!("m(p0, 0) {objects}")];
    let next = |rule_index: usize| (rule_index * 31 + 7) % rules;
    let total: usize = std::iter::successors(Some(0), |rule_index| Some(next(*rule_index))).take(steps).sum();
    for ((left, right), start) in shapes.into_iter().zip(starts) {
        let rule = |rule_index: usize| {
            let right = right.replace('#', &next(rule_index).to_string()).replace('X', &format!("X + {rule_index}"));
            format!("rl {} => {right} .", left.replace('#', &rule_index.to_string()))
        };
        let text = format!(
            "mod M is protecting NAT . sorts P Q C S . ops {} : -> P . op nil : -> Q . op none : -> C .
               op h : P -> Q . op _;_ : Q Q -> Q [assoc id: nil] . op __ : C C -> C [assoc comm id: none] .
               op m : P Nat -> C . op o : Nat -> C . op f : Nat Nat -> S . op g : Q Nat -> S . op k : C -> S .
               var X : Nat . var Q : Q . var C : C . {}
             endm
             rewrite [{steps}] {start} .",
            (0..rules).map(|place| format!("p{place}")).join(" "),
            (0..rules).map(rule).join("\n"),
        );
        assert!(collect_results(&text)[0].contains(&format!(", {total})")), "{left}");
    }
}

#[test]
fn list_size_stops_at_non_element() {
    let text = "fmod M is protecting LIST{Nat} . op other : -> NeList{Nat} . endfm
      reduce size(nil) .
      reduce size(7) .
      reduce size(7 8 9) .
      reduce size(7 8 other 9) .";
    assert_eq!(collect_results(text), ["Zero: 0", "NzNat: 1", "NzNat: 3", "Nat: $size(other 9, 2)"]);
}

/// The results are Maude's.
#[test]
fn matched_part_of_redex_is_reduced() {
    for attributes in ["assoc", "assoc comm", "assoc comm memo", "assoc strat (0 1 2 0)"] {
        let text = format!(
            "fmod M is sort T . ops a b c d : -> T . op _+_ : T T -> T [{attributes}] . op i : T -> T [iter] .
               op g : T -> T . var X : T . eq a + X = g(X) . eq b + c = d . eq i(i(X)) = g(X) .
             endfm
             reduce a + b + c .
             reduce i^5(a) ."
        );
        assert_eq!(collect_results(&text), ["T: g(d)", "T: g(g(i(a)))"], "{attributes}");
    }
}

#[test]
fn tautologies_reduce_to_true() {
    let text = "fmod M is ops p q r s : -> Bool . endfm
      reduce (p or q or r or s) xor (not p and not q and not r and not s) .
      reduce (p implies q) and (q implies r) and (p or s or q) implies (r or s) .";
    assert_eq!(collect_results(text), ["Bool: true"; 2]);
}

#[test]
fn float_formula_allows_infinity_but_not_division_by_zero() {
    for count in [1, 20_000] {
        let text = format!(
            "fmod M is protecting FLOAT . protecting NAT . op sum : Nat Float -> Float . op f : Float -> Float .
               var N : Nat . var X : Float .
               eq f(X) = 1.0 / (X * X) + max(- X * 0.0, - sqrt(X)) .
               eq sum(0, X) = X . eq sum(s N, X) = sum(N, X + f(X)) .
             endfm
             reduce sum({count}, 1.0) .
             reduce f(1.0e200) .
             reduce f(0.0) ."
        );
        let (results, sum) = (collect_results(&text), (0..count).fold(1.0, |x: f64, _| x + 1.0 / (x * x)));
        assert_eq!(results[0].strip_prefix("FiniteFloat: ").unwrap().parse(), Ok(sum));
        assert_eq!(results[1..], ["FiniteFloat: 0.0", "[Float]: 1.0 / 0.0 + 0.0"]);
    }
}

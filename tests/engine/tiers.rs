//! Functions that move between the interpreter, baseline code and Cranelift's code while they run.

use crate::collect_results;

/// Tail calls between functions of 2, 7 and 10 arguments grow and shrink the stack arguments. `wide` is compiled by
/// Cranelift long before `rare`, so each tier calls the other.
#[test]
fn tail_calls_pass_stack_arguments_between_tiers() {
    let results = collect_results(
        "fmod WIDE is protecting NAT .
           op narrow : Nat Nat -> Nat .
           op rare : Nat Nat Nat Nat Nat Nat Nat -> Nat .
           op wide : Nat Nat Nat Nat Nat Nat Nat Nat Nat Nat -> Nat .
           vars N A B C D E F G H S : Nat .
           eq narrow(0, S) = S .
           eq narrow(s N, S) = wide(N, 1, 2, 3, 4, 5, 6, 7, 8, S) .
           ceq wide(N, A, B, C, D, E, F, G, H, S) = rare(N, H, G, F, E, D, S) if N rem 10 = 0 .
           eq wide(N, A, B, C, D, E, F, G, H, S) = narrow(N, S + sd(H, A) * G) [owise] .
           eq rare(N, A, B, C, D, E, S) = narrow(N, S + A * B + sd(C, E)) .
         endfm
         reduce narrow(1000000, 0) .",
    );
    assert_eq!(results, [format!("NzNat: {}", 900_000 * 49 + 100_000 * 58)]);
}

/// The loop permutes its arguments, and uses each inline integer operation.
#[test]
fn integer_loop_agrees_with_rust() {
    let results = collect_results(
        "fmod LOOP is protecting NAT .
           op loop : Nat Nat Nat Nat -> Nat .
           vars N A B C : Nat .
           eq loop(0, A, B, C) = A + B + C .
           eq loop(s N, A, B, C) =
             loop(N, C, A, (B * 31 + min(A, C) + max(B, N) quo 3 + sd(A, B) quo 4 + C rem 8) rem 1000003) .
         endfm
         reduce loop(500000, 1, 2, 3) .",
    );
    let (a, b, c) = (0..500_000u64).rev().fold((1u64, 2u64, 3u64), |(a, b, c), n| {
        (c, a, (b * 31 + a.min(c) + b.max(n) / 3 + a.abs_diff(b) / 4 + c % 8) % 1_000_003)
    });
    assert_eq!(results, [format!("NzNat: {}", a + b + c)]);
}

/// The rules differ only in a string inside an attribute of a nested object. The strings have the same length, prefix
/// and suffix, and each successor's string is computed.
#[test]
fn rule_index_selects_by_nested_strings() {
    let rules: String = (10..40)
        .map(|step| {
            format!(
                "rl < \"top\" : Box | inner : (< O:Oid : Box | tokens : (\"position {step} of forty\" T:Tokens) > C:Configuration) >
                 => < \"top\" : Box | inner : (< O:Oid : Box | tokens : ((\"position {}\" + \" of forty\") T:Tokens) > C:Configuration) > .\n",
                step + 1
            )
        })
        .collect();
    let results = collect_results(&format!(
        "mod NESTED is protecting STRING . including CONFIGURATION .
           sort Tokens . subsorts String < Oid Tokens .
           op none : -> Tokens [ctor] .
           op __ : Tokens Tokens -> Tokens [ctor assoc comm id: none] .
           op Box : -> Cid [ctor] .
           op inner :_ : Configuration -> Attribute [ctor] .
           op tokens :_ : Tokens -> Attribute [ctor] .
           {rules}
         endm
         rewrite < \"top\" : Box | inner : < \"a\" : Box | tokens : (\"position 10 of forty\" \"position 25 of forty\") > > ."
    ));
    assert_eq!(results[0].matches("\"position 40 of forty\"").count(), 2, "{results:?}");
}

/// Each step allocates cells of three sizes while its other arguments are live in registers, so every tier refills a
/// cursor in the middle of a block.
#[test]
fn allocation_preserves_live_values() {
    let results = collect_results(
        "fmod CELLS is sorts Digit Cell .
           ops a b c d e : -> Digit [ctor] .
           op one : Digit -> Cell [ctor] .
           op two : Digit Digit -> Cell [ctor] .
           op all : Cell Cell Cell -> Cell [ctor] .
         endfm
         fmod ROTATE is protecting CELLS + NAT .
           op rotate : Nat Cell -> Cell .
           var N : Nat . vars A B C D E : Digit . var X : Cell .
           eq rotate(0, X) = X .
           eq rotate(s N, all(one(A), two(B, C), two(D, E))) = rotate(N, all(one(B), two(C, D), two(E, A))) .
         endfm
         reduce rotate(500002, all(one(a), two(b, c), two(d, e))) .",
    );
    assert_eq!(results, ["Cell: all(one(c), two(d, e), two(a, b))"]);
}

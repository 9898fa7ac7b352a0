//! Patterns whose elements share variables, on multisets large enough for the hash join.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use tickwright_core::system::RandomGenerator;

use super::{collect_results, run_maude};

#[test]
fn polynomial_expansion_collects_like_terms() {
    let text = "fmod M is protecting NAT . sort P . ops x y z : -> P . op c : Nat -> P .
        op _+_ : P P -> P [assoc comm prec 33] . op _*_ : P P -> P [assoc comm prec 31] .
        op power : P Nat -> P . ops terms total : P -> Nat . vars A B C : P . vars I J : Nat .
        eq A * (B + C) = A * B + A * C . eq c(I) * c(J) = c(I * J) .
        eq c(I) * A + c(J) * A = c(I + J) * A .
        eq power(A, 0) = c(1) . eq power(A, s I) = A * power(A, I) .
        eq terms(A + B) = terms(A) + terms(B) . eq terms(A) = 1 [owise] .
        eq total(A + B) = total(A) + total(B) . eq total(c(I) * A) = I .
      endfm
      reduce terms(power(x + y + z, 12)) .
      reduce total(power(x + y + z, 12)) .";
    assert_eq!(collect_results(text), [14 * 13 / 2, 3u32.pow(12)].map(|value| format!("NzNat: {value}")));
}

#[test]
fn hash_join_finds_all_pairs_in_order() {
    let mut random = RandomGenerator::seed_from_u64(1);
    for (count, keys) in [(20, 5), (120, 4), (120, 200)] {
        let pairs = (0..count).map(|_| [6, keys].map(|bound| random.random_range(0..bound))).sorted().collect_vec();
        let text = format!(
            "fmod M is protecting NAT . sort S . op f : Nat Nat -> S . op __ : S S -> S [assoc comm] . endfm
             match f(I:Nat, K:Nat) f(J:Nat, K:Nat) R:S <=? {} .",
            pairs.iter().map(|[first, key]| format!("f({first}, {key})")).join(" ")
        );
        let output = run_maude(&text, &[]).stdout;
        let values = |name| output.lines().filter_map(move |line| line.strip_prefix(name)?.parse::<u32>().ok());
        let actual = itertools::izip!(values("I:Nat --> "), values("K:Nat --> "), values("J:Nat --> ")).collect_vec();
        let matching = pairs.iter().permutations(2).filter(|pair| pair[0][1] == pair[1][1]);
        let expected = matching.map(|pair| (pair[0][0], pair[0][1], pair[1][0])).sorted().dedup().collect_vec();
        assert!(actual == expected && actual.len() > 10, "{count} elements with {keys} keys");
    }
}

#[test]
fn equal_elements_cancel_in_large_multiset() {
    let text = "fmod M is protecting NAT . sort S . subsort Nat < S . op none : -> S . op __ : S S -> S [assoc comm] .
        op squares : Nat -> S . op size : S -> Nat . var N : Nat . var S : S .
        eq S S = none . eq none S = S .
        eq squares(0) = none . eq squares(s N) = ((N * N) rem 1009) squares(N) .
        eq size(N) = 1 . eq size(N S) = s size(S) .
      endfm
      reduce size(squares(800)) .";
    let odd = (0..800).map(|number| number * number % 1009).counts().into_values().filter(|count| count % 2 == 1);
    assert_eq!(collect_results(text), [format!("NzNat: {}", odd.count())]);
}

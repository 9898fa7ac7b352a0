"""Seeded random modules with labeled rules, and random calls of descent functions and strategies on them.

No rule or equation makes a term larger, so each term reaches finitely many others. The recursive strategy `loop`
makes a term smaller, as Maude does not end a cycle of calls inside a conditional.
"""

import random
from collections.abc import Callable

AXIOMS = ["", "comm", "assoc", "assoc comm", "assoc id: e", "assoc comm id: e"]
CONSTANTS = ["a", "b", "c", "d"]
LABELS = ["r0", "r1", "r2", "r3"]
VARIABLES = ["X:Item", "Y:Item", "Z:Tree"]

# Collects every numbered solution in a list, so that one command compares their number and their order.
COLLECTOR = """
fmod COLLECT is
  protecting META-LEVEL .
  sorts Solution Solutions .
  subsort Solution < Solutions .
  op end : -> Solutions .
  op _&_ : Solutions Solutions -> Solutions [assoc prec 125] .
  var M : Module . vars T P : Term . var C : Condition . var Q : Qid . var S : Substitution . vars N K : Nat .
  var B : Bound . var E : Strategy .
{definitions}
endfm
"""
ENUMERATIONS = {
    "metaApply": ("ResultTriple", "Term Qid Substitution", "T, Q, S"),
    "metaXapply": ("Result4Tuple", "Term Qid Substitution Nat Bound", "T, Q, S, K, B"),
    "metaMatch": ("Substitution", "Term Term Condition", "P, T, C"),
    "metaXmatch": ("MatchPair", "Term Term Condition Nat Bound", "P, T, C, K, B"),
    "metaSearch": ("ResultTriple", "Term Term Condition Qid Bound", "T, P, C, Q, B"),
    "metaSearchPath": ("Trace", "Term Term Condition Qid Bound", "T, P, C, Q, B"),
}


def write_collector() -> str:
    lines = [f"  op found : {sort} -> Solution ." for sort in sorted({entry[0] for entry in ENUMERATIONS.values()})]
    for name, (sort, domain, arguments) in ENUMERATIONS.items():
        call = f"M, {arguments}"
        lines += [
            f"  op all-{name} : Module {domain} Nat -> Solutions .",
            f"  ceq all-{name}({call}, N) = found(R:{sort}) & all-{name}({call}, s N)"
            f" if R:{sort} := {name}({call}, N) .",
            f"  eq all-{name}({call}, N) = end [owise] .",
        ]
    return COLLECTOR.format(definitions="\n".join(lines))


class RandomModule:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"M{seed}"
        self.axioms = AXIOMS[seed % len(AXIOMS)]

    def make_term(self, size: int, leaves: list[str]) -> str:
        """Return a term with `size` leaves, in prefix form."""
        if size == 1:
            leaf = self.random.choice(leaves)
            return f"g({leaf})" if self.random.random() < 0.15 else leaf
        left = self.random.randint(1, size - 1)
        return f"{self.random.choice('fffh')}({self.make_term(left, leaves)}, {self.make_term(size - left, leaves)})"

    def make_subject(self) -> str:
        return self.make_term(self.random.randint(1, 4), CONSTANTS)

    def make_pattern(self) -> str:
        return self.make_term(self.random.randint(1, 2), CONSTANTS[:2] + VARIABLES)

    def make_rule(self, label: str) -> str:
        left = self.make_term(self.random.randint(1, 2), CONSTANTS + VARIABLES[:2])
        bound = [variable for variable in VARIABLES if variable in left]
        right = self.random.choice(CONSTANTS + bound)
        if "," in left and self.random.random() < 0.5:
            right = f"f({right}, {self.random.choice(CONSTANTS + bound)})"
        if bound and self.random.random() < 0.4:
            return f"crl [{label}] : {left} => {right} if {bound[0]} =/= {self.random.choice(CONSTANTS)} ."
        return f"rl [{label}] : {left} => {right} ."

    def write_module(self) -> str:
        rules = "\n  ".join(self.make_rule(label) for label in [*LABELS, *self.random.sample(LABELS, 2)])
        return f"""smod {self.name} is
  protecting NAT .
  sorts Item Even Tree .
  subsorts Item Even < Tree .
  ops a b c d : -> Item [ctor] .
  op e : -> Tree .
  op f : Tree Tree -> Tree [{self.axioms or "ctor"}] .
  op h : Tree Tree -> Tree [{self.random.choice(["ctor", "frozen (2)", "comm"])}] .
  op g : Tree -> Tree .
  op g : Item -> Even .
  eq g(g(Z:Tree)) = Z:Tree .
  eq h(d, d) = {self.random.choice(CONSTANTS)} [label collapse] .
  {rules}
  rl [peel] : {self.random.choice("fh")}({self.random.choice(CONSTANTS)}, Z:Tree) => Z:Tree [nonexec] .
  rl [set] : X:Item => Y:Item [nonexec] .
  crl [below] : g(Z:Tree) => g(W:Tree) if Z:Tree => W:Tree [nonexec] .
  strat repeat : Nat @ Tree .
  strat loop @ Tree .
  sd repeat(0) := idle .
  sd repeat(s N:Nat) := {self.random.choice(LABELS)} ; repeat(N:Nat) .
  sd loop := idle .
  sd loop := peel ; loop .
endsm
"""

    def make_strategy(self, depth: int) -> str:
        """Return a strategy without `one`, whose solutions depend on the order of the search."""
        choose, label = self.random.choice, self.random.choice(LABELS)
        if depth == 0:
            keyword = choose(["match", "xmatch", "amatch"])
            leaves = ["idle", "fail", "all", f"top({label})", f"set[Y:Item <- {choose(CONSTANTS)}]", "loop"]
            leaves += [f"repeat({self.random.randint(0, 2)})", f"({keyword} {self.make_pattern()})"]
            return choose([label] * 6 + leaves)
        first, second, third = (self.make_strategy(self.random.randint(0, depth - 1)) for _ in range(3))
        pattern, keyword = f"{choose('fh')}(X:Item, Z:Tree)", choose(["matchrew", "xmatchrew", "amatchrew"])
        return choose(
            [f"({first} {infix} {second})" for infix in [";", ";", "|", "|", "or-else"]]
            + [f"({first} {postfix})" for postfix in "*+!"]
            + [f"{prefix}({first})" for prefix in ["not", "test", "try"]]
            + [
                f"({first} ? {second} : {third})",
                f"below{{{first}}}",
                f"({keyword} {pattern} by Z:Tree using {first})",
                f"({keyword} {pattern} s.t. X:Item =/= a by X:Item using {first}, Z:Tree using {second})",
                f"({keyword} {pattern} by Z:Tree using set[Y:Item <- X:Item])",
            ]
        )

    def make_strategy_command(self) -> str:
        command = self.random.choice(["srewrite", "dsrewrite"])
        return f"{command} in {self.name} : {self.make_subject()} using {self.make_strategy(3)} ."

    def write_meta_module(self) -> str:
        """Return a module in which `upTerm` can quote the terms of this one."""
        return f"smod META-{self.name} is protecting COLLECT + {self.name} . endsm\n"

    def make_meta_command(self, index: int) -> str:
        choose, name = self.random.choice, f"'{self.name}"
        module = choose([f"upModule({name}, false)", f"upModule({name}, true)", f"[{name}]"])
        term, pattern = f"upTerm({self.make_subject()})", f"upTerm({self.make_pattern()})"
        label, bound = f"'{choose(LABELS)}", choose(["unbounded", "1", "2"])
        substitution = choose(["none", "'X:Item <- 'a.Item"])
        first, second = (choose(["'Item", "'Even", "'Tree", "'`[Tree`]", "'Nat"]) for _ in range(2))
        search = f"{module}, {term}, {pattern}, nil, '{choose('*+!')}, {bound}, 0"
        calls: list[Callable[[], str]] = [
            lambda: f"upModule({name}, false)",
            lambda: f"metaReduce({module}, {term})",
            lambda: f"metaNormalize({module}, {term})",
            lambda: f"metaRewrite({module}, {term}, {self.random.randint(1, 4)})",
            lambda: f"metaFrewrite({module}, {term}, {self.random.randint(1, 4)}, 1)",
            lambda: f"all-metaApply({module}, {term}, {label}, {substitution}, 0)",
            lambda: f"all-metaXapply({module}, {term}, {label}, {substitution}, {choose('001')}, {bound}, 0)",
            lambda: f"all-metaMatch({module}, {pattern}, {term}, nil, 0)",
            lambda: f"all-metaXmatch({module}, {pattern}, {term}, nil, {choose('001')}, {bound}, 0)",
            lambda: f"all-metaSearch({search})",
            lambda: f"all-metaSearchPath({search})",
            lambda: f"metaParse({module}, metaPrettyPrint({module}, {term}), anyType)",
            lambda: f"metaPrettyPrint({module}, {term})",
            lambda: f"metaSrewrite({module}, {term}, {label}[none]{{empty}} ; 'loop[[empty]], depthFirst, 0)",
            lambda: f"leastSort({module}, {term})",
            lambda: f"wellFormed({module}, 'f[{term}, '{choose(['a', 'q'])}.Item])",
            lambda: f"{choose(['sortLeq', 'sameKind', 'glbSorts'])}({module}, {first}, {second})",
            lambda: f"{choose(['lesserSorts', 'getKind', 'completeName'])}({module}, {first})",
            lambda: f"{choose(['maximalSorts', 'minimalSorts'])}({module}, '`[Item`])",
            lambda: f"maximalAritySet({module}, 'g, 'Tree, '{choose(['Even', 'Tree'])})",
        ]
        return f"reduce in META-{self.name} : {calls[index % len(calls)]()} ."

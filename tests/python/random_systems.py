"""Seeded system modules in the styles of real models: objects and messages, lists, memberships and strategies."""

import random

COLLECTIONS = ["assoc comm id: none", "assoc comm id: none", "assoc comm", "assoc id: none", "assoc"]
STRATEGIES = ["", "", "", "frozen", "frozen (1)", "strat (1 0)", "strat (0 1 2 0)", "strat (2 0 1 0)", "memo"]


class Soup:
    """Rules on a multiset or a list of items, which hold numbers and further collections."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"S{seed}"
        self.axioms = self.random.choice(COLLECTIONS)

    def number(self, names: list[str], computed: bool) -> str:
        numbers = [name for name in names if name in "NM"]
        one, other = (self.random.choice([*numbers, *numbers, "0", "1", "2"]) for _ in range(2))
        if computed:
            return self.random.choice([one, one, f"({one} + {other}) rem 3", f"sd({one}, {other})", f"half({one})"])
        return f"s {one}" if one in "NM" and self.random.random() < 0.2 else one

    def item(self, names: list[str], computed: bool, depth: int) -> str:
        shape = self.random.choice(["leaf", "leaf", "p", "p", "q", *["box", "pair"] * depth])
        if shape == "leaf":
            return self.random.choice(["a", "b", "c", *(name for name in names if name in "IEG")])
        if shape in "pq":
            return f"{shape}({self.number(names, computed)})"
        if shape == "box":
            return f"box({self.collection(names, computed, 'T', depth - 1)})"
        return f"pair({self.item(names, computed, depth - 1)}, {self.item(names, computed, depth - 1)})"

    def collection(self, names: list[str], computed: bool, rest: str, depth: int, most: int = 2) -> str:
        items = [self.item(names, computed, depth) for _ in range(self.random.randint(1, most))]
        if rest in names and self.random.random() < 0.6:
            items.insert(self.random.choice([0, len(items)]), rest)
        return " ; ".join(items)

    def rule(self, label: str) -> str:
        left = self.collection(list("NMIEGT"), False, "", 1)
        if left in "IEG":
            return self.rule(label)
        whole = self.random.random() < 0.3
        names = [name for name in "NMIEGT" if name in left]
        right = self.collection(names, True, "T", 1)
        if whole:
            left, right = f"{{{left} ; S}}", f"{{{right} ; S}}"
        numbers = [self.number(names, True) for _ in range(2)]
        conditions = [f"{numbers[0]} <= {numbers[1]}", f"{numbers[0]} =/= {numbers[1]}", f"s K:Nat := {numbers[0]}"]
        conditions += ["I : Even", "I =/= a", "even(I)"] * ("I" in names)
        if self.random.random() < 0.4:
            return f"crl [{label}] : {left} => {right} if {self.random.choice(conditions)} ."
        return f"rl [{label}] : {left} => {right} ."

    def module(self) -> list[str]:
        optional = [
            "cmb p(N) : Even if N rem 2 = 0 .",
            "mb pair(E, I) : Even .",
            "mb c : Good .",
            "eq pair(I, I) = I .",
            "eq c ; c = c .",
            "ceq q(N) ; q(M) = q(N) if N < M /\\ M < 2 .",
            "eq box(a ; T) = box(T) .",
        ]
        return [
            f"mod {self.name} is protecting NAT . sorts Good Even Item Soup State .",
            "subsorts Good < Even < Item < Soup . op a : -> Good . ops b c : -> Item . ops p q : Nat -> Item .",
            f"op none : -> Soup . op _;_ : Soup Soup -> Soup [{self.axioms}] . op {{_}} : Soup -> State .",
            f"op box : Soup -> Item . op pair : Item Item -> Item [ctor {self.random.choice(STRATEGIES)}] .",
            "op half : Nat -> Nat . op even : Item -> Bool .",
            "vars N M : Nat . var I : Item . var E : Even . var G : Good . vars S T : Soup .",
            "eq half(N) = N quo 2 . eq even(E) = true . eq even(I) = false [owise] .",
            *(line for line in optional if self.random.random() < 0.35),
            *(self.rule(f"r{index}") for index in range(self.random.randint(2, 6))),
            "endm",
        ]

    def state(self) -> str:
        return "{" + self.collection([], False, "", 1, 5) + "}"


class Objects:
    """Objects of a class and its subclass, which pass messages."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"O{seed}"

    def message(self, to: list[str], values: list[str]) -> str:
        return f"{self.random.choice(['ping', 'pong'])}({self.random.choice(to)}, {self.random.choice(values)})"

    def rule(self, label: str) -> str:
        kind = self.random.choice(["Node", "Node", "Hub"])
        left, to, values = [f"< O : {kind} | n : N, next : P >"], ["O", "P", "P"], ["N", "0", "(s N) rem 3"]
        changes = []
        if self.random.random() < 0.8:
            left.append(self.message(["O"], ["M", "M", "s M"]))
            values += ["M", "(M + N) rem 4"]
        if self.random.random() < 0.2:
            left.append("< P : Hub | load : K >")
            changes.append("< P : Hub | load : (K + N) rem 3 >")
        changes.append(f"< O : {kind} | n : {self.random.choice(values)} >")
        changes += [self.message(to, values) for _ in range(self.random.choice([0, 1, 1, 2]))]
        self.random.shuffle(left)
        body = f"[{label}] : {' '.join(left)} => {' '.join(changes)}"
        if self.random.random() < 0.4:
            return f"crl {body} if {self.random.choice(values)} < {self.random.choice(values)} ."
        return f"rl {body} ."

    def module(self) -> list[str]:
        return [
            f"omod {self.name} is protecting NAT . ops x y z : -> Oid .",
            "sort State . op {_} : Configuration -> State .",
            "class Node | n : Nat, next : Oid . class Hub | load : Nat . subclass Hub < Node .",
            "msgs ping pong : Oid Nat -> Msg . vars O P : Oid . vars N M K : Nat .",
            *(self.rule(f"r{index}") for index in range(self.random.randint(2, 5))),
            "endom",
        ]

    def state(self) -> str:
        names, parts = ["x", "y", "z"], []
        for name in names:
            kind = self.random.choice(["Node |", "Hub | load : 0,"])
            parts.append(f"< {name} : {kind} n : {self.random.randrange(3)}, next : {self.random.choice(names)} >")
        parts += [self.message(names, ["0", "1", "2"]) for _ in range(self.random.randint(1, 4))]
        return "{" + " ".join(parts) + "}"


def text(seed: int, commands: int) -> str:
    system = Objects(seed) if seed % 3 == 0 else Soup(seed)
    lines = system.module()
    for _ in range(commands):
        steps, state = system.random.randint(1, 8), system.state()
        choices = [
            f"rewrite [{steps}] {state} .",
            f"frewrite [{steps}, {system.random.choice([1, 1, 2])}] {state} .",
            f"search [30, 2] {state} {system.random.choice(['=>1', '=>+', '=>*', '=>!'])} X:State .",
        ]
        lines.append(system.random.choice(choices))
    return "\n".join(lines) + "\n"

"""Seeded signatures, convergent equations and terms, over every combination of axioms that Maude allows."""

import itertools
import random
from dataclasses import dataclass

IDENTITIES = ["", "id: e", "left id: e", "right id: e"]
AXIOMS = [
    " ".join(filter(None, [assoc, comm, identity, idem]))
    for assoc, comm, identity, idem in itertools.product(["", "assoc"], ["", "comm"], IDENTITIES, ["", "idem"])
    if not (assoc and idem) and not (comm and identity.startswith(("left", "right")))
]
SORTS = ["Elt", "Some", "Any"]
CONSTANTS = {"Elt": ["a", "b"], "Some": ["a", "b", "c"], "Any": ["a", "b", "c", "d", "e"]}
VARIABLES = {"E": "Elt", "F": "Elt", "M": "Some", "N": "Some", "X": "Any", "Y": "Any", "Z": "Any"}
DEFINED = 3


@dataclass(frozen=True)
class Term:
    name: str
    arguments: tuple["Term", ...] = ()

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})" if self.arguments else self.name

    def variables(self, only_determined: bool = False) -> list[str]:
        """A variable below free operators alone has one value, whichever match is taken."""
        if self.name in VARIABLES:
            return [self.name]
        if only_determined and self.name not in ("g", "h"):
            return []
        return [name for argument in self.arguments for name in argument.variables(only_determined)]

    def substituted(self, values: dict[str, "Term"]) -> "Term":
        return values.get(self.name) or Term(self.name, tuple(each.substituted(values) for each in self.arguments))


class Theory:
    """One module. Its first operator takes each combination of axioms in turn as the seed grows."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"T{seed}"
        self.axioms = {"f": AXIOMS[seed % len(AXIOMS)], "k": self.random.choice(AXIOMS)}
        # Maude leaves a one-sided identity inside a list that it flattens, so that equal terms differ there. Such a
        # theory gets its identity only from matching, and has no `xmatch`, whose portions show the same fault.
        self.is_lopsided = any(it.startswith(("assoc left", "assoc right")) for it in self.axioms.values())
        self.constants = {**CONSTANTS, "Any": CONSTANTS["Any"][:-1]} if self.is_lopsided else CONSTANTS
        self.patterns = [self.pattern() for _ in range(DEFINED)]

    def term(self, depth: int, leaves: list[str], defined: int = 0) -> Term:
        if depth == 0 or self.random.random() < 0.15:
            return Term(self.random.choice(leaves))
        name = self.random.choice(["f"] * 5 + ["k", "k", "g", "h", "s"] + [f"d{index}" for index in range(defined)])
        arity = 2 if name in "fkh" else 1
        return Term(name, tuple(self.term(depth - 1, leaves, defined) for _ in range(arity)))

    def pattern(self) -> Term:
        pattern = self.term(self.random.choice([1, 2, 2, 3]), [*VARIABLES, "a", "b", "c"])
        fits = pattern.arguments and len(pattern.variables()) <= 4
        return pattern if fits else self.pattern()

    def subject(self, pattern: Term) -> Term:
        """Mostly an instance of the pattern, as few other terms match it."""
        if self.random.random() < 0.2:
            return self.term(2, self.constants["Any"])
        depths = {"Elt": 0, "Some": self.random.randrange(2), "Any": self.random.randrange(2)}
        return pattern.substituted({name: self.term(depths[s], self.constants[s]) for name, s in VARIABLES.items()})

    def declarations(self) -> list[str]:
        lines = [
            "sorts Elt Some Any . subsorts Elt < Some < Any .",
            "ops a b : -> Elt . op c : -> Some . ops d e : -> Any .",
            "op g : Any -> Elt . op h : Any Any -> Some .",
            "op s : Any -> Any [iter] . op s : Some -> Some [iter] .",
            f"ops {' '.join(f'd{index}' for index in range(DEFINED))} : Any -> Any .",
            *(f"var {name} : {sort} ." for name, sort in VARIABLES.items()),
        ]
        for name, axioms in self.axioms.items():
            overloads = self.random.choice([[], ["Some Some"], ["Some Any", "Any Some"]])
            attributes = f"[{axioms}]" if axioms else ""
            lines.append(f"op {name} : Any Any -> Any {attributes} .")
            lines += [f"op {name} : {sorts} -> Some {attributes} ." for sorts in overloads]
        return lines

    def equations(self) -> list[str]:
        # Each of these is convergent, and no two have the same operator at the top.
        choices = [["", "eq s(s(s(X))) = s(X) ."], ["", "eq g(g(X)) = g(X) ."]]
        for name, axioms in self.axioms.items():
            swap = "" if "comm" in axioms else f"eq {name}(b, a) = {name}(a, b) ."
            choices.append(["", swap, "" if "idem" in axioms else f"eq {name}(E, E) = E ."])
        lines = [self.random.choice(options) for options in choices]
        for index, pattern in enumerate(self.patterns):
            right = self.term(2, [*pattern.variables(only_determined=True), "a", "c"], index)
            left, names = f"d{index}({pattern})", pattern.variables()
            if names and self.random.random() < 0.5:
                one, other = self.random.choice(names), self.random.choice([*names, "a"])
                condition = self.random.choice([f"{one} =/= {other}", f"{one} : Some", f"f(a, W:Any) := {one}"])
                lines.append(f"ceq {left} = {right} if {condition} .")
            else:
                lines.append(f"eq {left} = {right} .")
            lines.append(f"eq d{index}(X) = {self.term(1, ['X', 'd'], index)} [owise] .")
        return lines

    def command(self) -> str:
        kind = self.random.choice(["reduce", "apply", "match", "match", "match" if self.is_lopsided else "xmatch"])
        if kind == "reduce":
            return f"reduce {self.term(4, self.constants['Any'], DEFINED)} ."
        if kind == "apply":
            index = self.random.randrange(DEFINED)
            return f"reduce d{index}({self.subject(self.patterns[index])}) ."
        pattern = self.pattern()
        subject = self.subject(pattern)
        if kind == "xmatch":
            subject = Term("f", (subject, self.term(0, self.constants["Any"])))
        return f"{kind} {pattern} <=? {subject} ."

    def text(self, commands: int) -> str:
        module = [f"fmod {self.name} is", *self.declarations(), *self.equations(), "endfm"]
        return "\n".join([*module, *(self.command() for _ in range(commands))]) + "\n"

"""Seeded modules whose results show which match is taken: non-confluent equations, rules and rewrite conditions on
lists, multisets and pairs, with identities, and with memberships beside the axioms."""

import random

from random_theories import Term

COLLECTION_AXIOMS = ["assoc comm id: e", "assoc id: e", "assoc comm", "assoc"]
OTHER_AXIOMS = [*COLLECTION_AXIOMS * 2, "comm", "comm id: e", "comm idem", "id: e", "left id: e", "right id: e"]
VARIABLES_BY_SORT = {"Elt": ["E", "F", "Elem"], "Some": ["M", "N", "Part"], "Any": ["X", "Y", "Z", "Rest"]}
SORT_BY_VARIABLE = {name: sort for sort, names in VARIABLES_BY_SORT.items() for name in names}
ELEMENTS = ["a", "b", "c", "d"]
STATEMENT_COUNT = 5


def collect_variables(term: Term) -> list[str]:
    if term.name in SORT_BY_VARIABLE:
        return [term.name]
    return list(dict.fromkeys(name for argument in term.arguments for name in collect_variables(argument)))


class MatchingModule:
    """Each statement returns the values of all its variables, in a term that no other statement matches."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"M{seed}"
        self.axioms = {"f": COLLECTION_AXIOMS[seed % len(COLLECTION_AXIOMS)], "k": self.random.choice(OTHER_AXIOMS)}
        self.patterns = [self.make_pattern() for _ in range(STATEMENT_COUNT)]
        self.top_pattern = self.make_top_pattern()

    def join_terms(self, operator: str, terms: list[Term]) -> Term:
        if len(terms) > 2 and "assoc" not in self.axioms[operator]:
            return Term(operator, (terms[0], self.join_terms(operator, terms[1:])))
        if "assoc" in self.axioms[operator]:
            terms = [part for term in terms for part in (term.arguments if term.name == operator else [term])]
        return Term(operator, tuple(terms)) if len(terms) > 1 else terms[0]

    def group_arguments(self, term: Term) -> Term:
        """Return `term` with random runs of the arguments of `f` nested, which Maude reduces first."""
        arguments = list(term.arguments)
        while term.name == "f" and len(arguments) > 2 and self.random.random() < 0.6:
            start = self.random.randrange(len(arguments) - 1)
            end = self.random.randint(start + 2, len(arguments) - (start == 0))
            arguments[start:end] = [Term("f", tuple(arguments[start:end]))]
        return Term(term.name, tuple(arguments))

    def make_item(self, names: list[str], depth: int) -> Term:
        shape = self.random.choice(["variable"] * 5 + ["constant", "p", "p", "q", *["box"] * depth])
        elements = [name for name in names if SORT_BY_VARIABLE[name] == "Elt"] * 2 + ["a"]
        if shape == "variable":
            return Term(self.random.choice(names))
        if shape == "constant":
            return Term(self.random.choice(ELEMENTS))
        if shape == "box":
            return Term("box", (self.make_collection(self.random.choice("fk"), names, depth - 1),))
        return Term(shape, tuple(Term(self.random.choice(elements)) for _ in range(1 if shape == "p" else 2)))

    def make_collection(self, operator: str, names: list[str], depth: int) -> Term:
        length = self.random.choice([2, 2, 3, 3, 4]) if "assoc" in self.axioms[operator] else 2
        return self.join_terms(operator, [self.make_item(names, depth) for _ in range(length)])

    def make_pattern(self) -> Term:
        names = list(SORT_BY_VARIABLE)
        parts = [
            self.make_collection(self.random.choice("ffk"), names, 1) for _ in range(self.random.choice([1, 1, 2]))
        ]
        pattern = Term("q", tuple(parts)) if len(parts) == 2 else parts[0]
        return pattern if 1 <= len(collect_variables(pattern)) <= 5 else self.make_pattern()

    def make_top_pattern(self) -> Term:
        """The constant `mark` is consumed, so the statement terminates."""
        items = [self.make_item(list(SORT_BY_VARIABLE), 0) for _ in range(self.random.randint(1, 3))]
        items.insert(self.random.randint(0, len(items)), Term("mark"))
        return self.join_terms("f", items)

    def make_element(self) -> Term:
        leaves = [Term(self.random.choice(ELEMENTS)) for _ in range(2)]
        return self.random.choice([leaves[0]] * 4 + [Term("p", (leaves[0],)), Term("q", tuple(leaves))])

    def make_instance(self, pattern: Term, operator: str, values: dict[str, Term]) -> Term:
        sort = SORT_BY_VARIABLE.get(pattern.name)
        if sort is None:
            operator = pattern.name if pattern.name in self.axioms else operator
            arguments = [self.make_instance(argument, operator, values) for argument in pattern.arguments]
            return (
                self.join_terms(operator, arguments)
                if pattern.name in self.axioms
                else Term(pattern.name, tuple(arguments))
            )
        length = 1 if sort == "Elt" else self.random.choice([1, 1, 2, 3])
        value = self.join_terms(operator, [self.make_element() for _ in range(length)])
        is_special = sort == "Any" and self.random.random() < 0.25
        return values.setdefault(pattern.name, Term(self.random.choice(["e", "e", "other"])) if is_special else value)

    def format_statement(self, keyword: str, left: str, pattern: Term) -> str:
        names = collect_variables(pattern)
        right = "nil"
        for name in reversed(names):
            right = f"out({name}, {right})"
        arrow = "=" if keyword == "eq" else "=>"
        if not names or self.random.random() < 0.6:
            return f"{keyword} {left} {arrow} {right} ."
        name = self.random.choice(names)
        conditions = [f"{name} =/= a", f"{name} =/= e", f"{name} : Some"]
        if keyword == "rl" and self.random.random() < 0.5:
            conditions = [f"step({name}) => out(V:Any, W:Any)", f"step(step({name})) => p(out(V:Any, W:Any))"]
            right = f"out(V:Any, {right})"
        return f"c{keyword} {left} {arrow} {right} if {self.random.choice(conditions)} ."

    def format_module(self) -> list[str]:
        lines = [
            f"mod {self.name} is sorts Good Elt Some Any . subsorts Good < Elt < Some < Any .",
            f"ops {' '.join(ELEMENTS)} mark nil : -> Elt . ops e other : -> Any .",
            "ops p box step : Any -> Elt . op q : Any Any -> Elt . op out : Any Any -> Elt [frozen] .",
            *(f"ops d{index} r{index} : Any -> Any [frozen] ." for index in range(STATEMENT_COUNT)),
            *(f"vars {' '.join(names)} : {sort} ." for sort, names in VARIABLES_BY_SORT.items()),
        ]
        for operator, axioms in self.axioms.items():
            overloads = self.random.choice([[], ["Some Some"], ["Some Any", "Any Some"], ["Some Any", "Any Some"]])
            lines.append(f"op {operator} : Any Any -> Any [{axioms}] .")
            lines += [f"op {operator} : {sorts} -> Some [ditto] ." for sorts in overloads]
        memberships = [
            "mb p(a) : Good .",
            "cmb E : Good if q(X, X) := E .",
            "mb box(f(a, X)) : Good .",
            "mb other : Some .",
        ]
        lines += [membership for membership in memberships if self.random.random() < 0.25]
        for index, pattern in enumerate(self.patterns):
            lines.append(self.format_statement("eq", f"d{index}({pattern})", pattern))
            lines.append(self.format_statement("rl", f"r{index}({pattern})", pattern))
        lines.append(self.format_statement(self.random.choice(["eq", "rl"]), str(self.top_pattern), self.top_pattern))
        lines += ["rl step(f(E, X)) => out(E, X) .", "crl step(step(X)) => p(Y) if step(X) => Y ."]
        return [*lines, "endm"]

    def format_command(self) -> str:
        index = self.random.randrange(STATEMENT_COUNT)
        subject = self.make_instance(self.patterns[index], "f", {})
        context = [self.make_element() for _ in range(self.random.randrange(3))]
        context.insert(self.random.randint(0, len(context)), self.make_instance(self.top_pattern, "f", {}))
        state = self.group_arguments(self.join_terms("f", context))
        return self.random.choice(
            [
                f"reduce d{index}({subject}) .",
                f"reduce d{index}({subject}) .",
                f"rewrite [1] r{index}({subject}) .",
                f"search [20] r{index}({subject}) =>1 X .",
                f"rewrite [1] {state} .",
                f"search [20] {state} =>1 X .",
            ]
        )

    def format_file(self, command_count: int) -> str:
        return "\n".join([*self.format_module(), *(self.format_command() for _ in range(command_count))]) + "\n"

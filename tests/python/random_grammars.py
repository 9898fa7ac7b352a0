"""Seeded mixfix signatures, with terms in prefix form for the printer and as bare words for the parser."""

import random

NAMES = ["_+_", "_*_", "__", "_,_", "-_", "_!", "[_]", "_[_]", "<_|_>", "let_in_", "_?_:_", "{_}_", "f"]
SORTS = ["A", "A", "Low", "B"]


class Grammar:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.name = f"G{seed}"
        self.operators: dict[tuple[str, tuple[str, ...]], tuple[str, str]] = {}
        for name in self.random.sample(NAMES, 7):
            arguments = tuple(self.random.choice(SORTS) for _ in range(name.count("_") or 2))
            result = self.random.choice(SORTS)
            attributes = ["ctor"]
            if len(arguments) == 2 and self.random.random() < 0.3:
                arguments = (result, result)
                attributes.append("assoc")
            if name != "f" and self.random.random() < 0.6:
                attributes.append(f"prec {self.random.choice([10, 20, 41, 50, 100])}")
            if name != "f" and self.random.random() < 0.3:
                attributes.append(f"gather ({' '.join(self.random.choice('eEE&') for _ in arguments)})")
            self.operators[name, arguments] = (result, " ".join(attributes))

    def term(self, sort: str, depth: int) -> str:
        """In prefix form, which has one reading."""
        fitting = [key for key, (result, _) in self.operators.items() if (result == "B") == (sort == "B")]
        if depth == 0 or not fitting or self.random.random() < 0.1:
            return self.random.choice(["b", "(e).B"] if sort == "B" else ["a", "low", "(e).A"])
        name, arguments = self.random.choice(fitting)
        quoted = "".join("`" + letter if letter in "[]{}," else letter for letter in name)
        return f"{quoted}({', '.join(self.term(argument, depth - 1) for argument in arguments)})"

    def module(self) -> str:
        lines = [
            f"fmod {self.name} is sorts A Low B . subsort Low < A .",
            "ops a e : -> A . op low : -> Low . ops b e : -> B .",
            *(
                f"op {name} : {' '.join(arguments)} -> {result} [{attributes}] ."
                for (name, arguments), (result, attributes) in self.operators.items()
            ),
            "endfm",
        ]
        return "\n".join(lines) + "\n"

    def text(self, commands: int) -> str:
        terms = (self.term(self.random.choice(SORTS), 3) for _ in range(commands))
        return self.module() + "".join(f"reduce {term} .\n" for term in terms)

"""Times a scenario with one `estimate` through the command line."""

import csv
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

CASES = Path(__file__).parent.parent / "tests" / "reference_cases"
REPEATS = 3


@dataclass
class Timing:
    seconds: float
    rows: dict[str, dict[str, str]]

    def number(self, measure: str, column: str = "estimate") -> float:
        return float(self.rows[measure][column])


def time_estimate(tickwright: str, scenario: Path, analysis: str, jobs: int, **settings: object) -> Timing:
    """The best of a few whole processes. A setting is a parameter or, if it starts with `key_`, the analysis's key."""
    names = {name: name.replace("key_", f"{analysis}.") for name in settings}
    assignments = [f"--set={names[name]}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as out:
        seconds = []
        for _ in range(REPEATS):
            start = time.perf_counter()
            subprocess.run(
                [tickwright, "run", scenario, "--quiet", "--out", out, f"--jobs={jobs}", *assignments], check=True
            )
            seconds.append(time.perf_counter() - start)
        with Path(out, f"{analysis}.csv").open(newline="") as file:
            return Timing(min(seconds), {row["measure"]: row for row in csv.DictReader(file)})

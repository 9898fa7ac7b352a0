"""Each model of docs/modelling.md satisfies the requirements of the scenario that follows it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

GUIDE = (Path(__file__).parents[2] / "docs/modelling.md").read_text(encoding="utf-8")
BINARY = Path(os.environ["TICKWRIGHT"]).resolve()


def list_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


EXAMPLES = list(zip(list_blocks("maude"), list_blocks("toml"), strict=True))


@pytest.mark.parametrize(("model", "scenario"), EXAMPLES, ids=[model.split()[1] for model, _ in EXAMPLES])
def test_example_satisfies_its_requirements(tmp_path, model, scenario):
    for name, text in [("model.rtmaude", model), ("scenario.toml", scenario), ("data.csv", *list_blocks("csv"))]:
        (tmp_path / name).write_text(text, encoding="utf-8")
    process = subprocess.run([BINARY, "run", "scenario.toml"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0 and "holds:" in process.stdout, process.stdout + process.stderr

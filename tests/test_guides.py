"""The guides' Python examples run as they are printed."""

import re
from pathlib import Path

import pytest

from sb3_ext import runs

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["cli", "curiosity", "demonstrations", "masks", "memory", "resuming"])
def test_the_examples_of_a_page_run(page):
    if page == "cli":
        runs.train("dual-clip-ppo", "CartPole-v1", timesteps=64, seed=0, out="my-run")
    examples, names = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)

"""The recurrent classes beside those without memory, from the committed sweeps: ``python -m benchmarks.memory``."""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks import shipped
from benchmarks.tables import Rows, print_table, with_minus_signs
from sb3_ext.runs.tables import read_rows

_WITHOUT_MEMORY = {
    "recurrent-dual-clip-ppo": "dual-clip-ppo",
    "recurrent-sac": "huber-sac",
    "recurrent-td3": "huber-td3",
}


def _by_seed(*paths: Path) -> dict[tuple[str, str, str, str], str]:
    """The scores of each env, number of steps, algorithm and variant."""
    groups = defaultdict(list)
    for run in sorted((run for path in paths for run in read_rows(path)), key=lambda run: int(run["seed"])):
        env, steps = re.sub(r".*:|-v\d+$", "", run["env"]), f"{round(int(run['timesteps']), -4) // 1000}k"
        score = round(float(run["mean_reward"]), places := 2 * env.startswith("Recall")) + 0.0  # This drops a -0.
        groups[env, steps, run["algorithm"], run["variant"]].append(f"{score:.{places}f}")
    return {key: with_minus_signs(", ".join(scores)) for key, scores in groups.items()}


def memory() -> Rows:
    scores = _by_seed(*shipped.SWEEPS.glob("memory/*.csv"))
    yield ["Env", "Steps", "Algorithm", "With an LSTM", "Without memory", "`frame_stack: 4`"]
    for env, steps, algorithm, variant in sorted(key for key in scores if key[2] in _WITHOUT_MEMORY):
        others = (scores[env, steps, _WITHOUT_MEMORY[algorithm], each] for each in ("no memory", "frame_stack"))
        yield [env, steps, f"`{algorithm}`", scores[env, steps, algorithm, variant], *others]


def demonstrations() -> Rows:
    yield ["Variant", "Final, by seed"]
    yield from sorted([key[-1], scores] for key, scores in _by_seed(shipped.SWEEPS / "demonstrations.csv").items())


TABLES = {"memory": memory, "demonstrations": demonstrations}

if __name__ == "__main__":
    for title, rows in TABLES.items():
        print_table(title, rows())

"""The shipped configs' scores beside RL Zoo's, from the committed sweeps: ``python -m benchmarks.shipped``."""

from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.tables import Rows, print_table, with_minus_signs
from sb3_ext.runs.tables import read_rows

SWEEPS = Path(__file__).parent / "sweeps"

# Scores and steps from RL Zoo's benchmark.md, which has version 2 of the LunarLanders, and 3 of the MuJoCo envs.
_PUBLISHED = {
    "CartPole-v1": {"PPO": (500, 100), "A2C": (500, 500), "DQN": (500, 50)},
    "Acrobot-v1": {"PPO": (-73.5, 1000), "A2C": (-83.4, 500), "DQN": (-76.6, 100), "QR-DQN": (-69.1, 100)},
    "MountainCar-v0": {"PPO": (-110.4, 1000), "A2C": (-111.3, 1000), "DQN": (-100.8, 120), "QR-DQN": (-106.0, 120)},
    "LunarLander-v3": {"PPO": (242.1, 1000), "A2C": (155.8, 200), "DQN": (154.4, 100), "QR-DQN": (70.2, 100)},
    "Pendulum-v1": {"PPO": (-172.2, 100), "TD3": (-151.9, 20), "SAC": (-157.0, 20), "DDPG": (-152.1, 20)},
    "MountainCarContinuous-v0": {"PPO": (88.3, 20), "TD3": (93.5, 300), "SAC": (94.7, 50), "DDPG": (93.5, 300)},
    "LunarLanderContinuous-v3": {"PPO": (270.9, 1000), "TD3": (207.5, 300), "SAC": (260.4, 500), "DDPG": (230.2, 300)},
    "HalfCheetah-v5": {"PPO": (5819, 1000)},
    "Hopper-v5": {"PPO": (2410, 1000)},
    "Walker2d-v5": {"PPO": (3479, 1000)},
}
_WITHOUT_A_PEER = {"discrete-sac", "rainbow"}


def scores() -> dict[tuple[str, str], list[dict[str, str]]]:
    """The runs of each algorithm and env."""
    groups = defaultdict(list)
    for path in (*SWEEPS.glob("shipped/*.csv"), SWEEPS / "mujoco.csv"):
        for row in read_rows(path):
            groups[row["algorithm"], row["env"]].append(row)
    return groups


def published(algorithm: str, env: str) -> tuple[str, float, int]:
    """The name, score and thousands of steps of the algorithm's SB3 parent, or else of the best for the env."""
    known = _PUBLISHED[env]
    best = max(known, key=lambda name: (known[name][0], -known[name][1]))
    peer = best if algorithm in _WITHOUT_A_PEER else algorithm.rpartition("-")[2].upper()
    return peer, *known[peer]


def rows() -> Rows:
    yield ["Env", "Algorithm", "Steps", "Final, by seed", "Median", "RL Zoo"]
    envs = list(_PUBLISHED)
    for (algorithm, env), runs in sorted(scores().items(), key=lambda item: (envs.index(item[0][1]), item[0][0])):
        finals = [float(run["mean_reward"]) for run in sorted(runs, key=lambda run: int(run["seed"]))]
        peer, target, budget = published(algorithm, env)
        middle = round(median(finals), 1)  # To the published figures' precision.
        figures = (
            ", ".join(f"{each:.0f}" for each in finals),
            f"{middle}" if middle >= target else f"**{middle}**",
            f"{target:.1f} ({peer}, {budget}k)",
        )
        steps = f"{int(runs[0]['timesteps']) / 1000:.0f}k"
        yield [env, f"`{algorithm}`", steps, *map(with_minus_signs, figures)]


if __name__ == "__main__":
    print_table("shipped", rows())

"""Plays whole episodes from ONNX files, as a deployment would. It must never import torch.

Usage: ``python -m tests.support.acting``, with a JSON list of ``[file, env, arguments, seed, episodes]`` on stdin.
"""

import json
import pkgutil
import sys

import gymnasium as gym
import numpy as np
import onnxruntime

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def returns_of(path, env, seed, episodes):
    session = onnxruntime.InferenceSession(str(path))
    inputs, returns = {each.name: each for each in session.get_inputs()}, []
    for episode in range(episodes):
        (observation, info), total, over, feed = env.reset(seed=None if episode else seed), 0.0, False, {}
        if "state" in inputs:
            feed["state"] = np.zeros((1, inputs["state"].shape[1]), _TYPES[inputs["state"].type])
        while not over:
            parts = observation if isinstance(observation, dict) else {"observation": observation}
            feed |= {name: np.asarray(part)[None] for name, part in parts.items()}
            if "action_masks" in inputs:
                feed["action_masks"] = info["action_mask"][None].astype(bool)
            actions, *state = session.run(None, feed)
            feed |= zip(["state"], state, strict=False)
            observation, reward, terminated, truncated, info = env.step(actions[0][()])
            total, over = total + float(reward), terminated or truncated
        returns.append(total)
    return returns


if __name__ == "__main__":
    jobs = json.load(sys.stdin)
    envs = [
        (pkgutil.resolve_name(name) if ":" in name else gym.spec(name).make)(**kwargs) for _, name, kwargs, *_ in jobs
    ]
    results = [returns_of(path, env, *rest) for env, (path, _, _, *rest) in zip(envs, jobs, strict=True)]
    assert not {"torch", "sb3_ext", "stable_baselines3"} & sys.modules.keys()
    print(json.dumps(results))

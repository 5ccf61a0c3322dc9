"""Acts from an exported file, with neither torch nor sb3-ext. Usage: python act.py agent.onnx"""

import sys

import onnxruntime
from plant import Plant

session = onnxruntime.InferenceSession(sys.argv[1])
env = Plant()
observation, _ = env.reset(seed=1_000_000)
total, over = 0.0, False
while not over:
    (actions,) = session.run(None, {"observation": observation[None]})
    observation, reward, terminated, truncated, _ = env.step(actions[0])
    total, over = total + reward, terminated or truncated
print(total)

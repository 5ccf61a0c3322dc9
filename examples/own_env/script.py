"""What commands.sh does, from Python, and with one year's prices to train on and another's to score on.

Usage: python script.py [TRIALS TIMESTEPS]
"""

import sys

from plant import Plant, make_prices, rule

from sb3_ext import export_onnx, runs, tuning

trials, timesteps = map(int, sys.argv[1:] or (20, 20_000))
data = {"env_kwargs": {"prices": make_prices(1)}, "eval_env_kwargs": {"prices": make_prices(2)}}

# A study keeps its data, so this one needs another name than that of commands.sh.
options = {"study_name": "two-years", "timesteps": timesteps, "trials": trials, "workers": 2}
tuning.tune("huber-sac", Plant, recommended=True, **options, **data)
run = runs.train("huber-sac", Plant, config="best.yml")
more = runs.train("huber-sac", Plant, trained_agent=run, timesteps=2 * timesteps)
score = runs.evaluate(more, baseline=rule)
print(f"{more} earns {score.mean_reward:.0f} cents, and the rule {score.baseline.mean_reward:.0f}.")
export_onnx(more, "agent.onnx")

#!/usr/bin/env bash
# From the env in plant.py to a deployed policy. Run it in a copy of this folder.
set -euo pipefail

sb3-ext tune huber-sac plant:Plant --recommended --timesteps 20000 --trials 20 --workers 2
sb3-ext train huber-sac plant:Plant --config best.yml --out run
sb3-ext train huber-sac plant:Plant --from run --timesteps 50000 --out more
sb3-ext evaluate more --baseline plant:rule
sb3-ext export more --out agent.onnx
python act.py agent.onnx

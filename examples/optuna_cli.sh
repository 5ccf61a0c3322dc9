#!/usr/bin/env bash
# Tune with Optuna's own command line: it chooses the parameters, and sb3-ext trains.
# Usage: optuna_cli.sh [TRIALS [OPTION...]], where the options are those of `sb3-ext trial`.
set -euo pipefail
trials=${1:-10}

S="--storage sqlite:///study.db --study-name demo"
optuna create-study $S --direction maximize --skip-if-exists
for _ in $(seq "$trials"); do
    optuna ask $S --search-space "$(sb3-ext space dual-clip-ppo)" | sb3-ext trial dual-clip-ppo CartPole-v1 $S "${@:2}"
done
optuna best-trial $S

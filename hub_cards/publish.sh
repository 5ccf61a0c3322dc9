#!/usr/bin/env bash
# Trains the four headline agents and publishes each as OWNER/ALGO-ENV. Log in first, with `hf auth login`.
#   hub_cards/publish.sh OWNER [PUSH OPTION]...   such as --private
#   hub_cards/publish.sh OWNER --cards            publishes nothing, and writes the cards into this folder
set -euo pipefail
owner=${1:-}
if [[ ! $owner =~ ^[[:alnum:]][[:alnum:]._-]*$ || ($# -gt 2 && " $* " == *" --cards "*) ]]; then
    echo "Usage: $0 OWNER [--cards | PUSH OPTION...], where OWNER is your account or organisation on the Hub" >&2
    exit 2
fi
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for agent in "dual-clip-ppo CartPole-v1" "return-norm-a2c CartPole-v1" "discrete-sac CartPole-v1" "huber-td3 Pendulum-v1"; do
    read -r algo env <<< "$agent"
    name=$algo-$env
    sb3-ext train "$algo" "$env" --seed 0 --out "$scratch/$name"
    if [ "${1:-}" = --cards ]; then
        sb3-ext push "$scratch/$name" "$owner/$name" --no-video --dry-run "$scratch/$name-bundle"
        mkdir -p "$(dirname "$0")/$name"
        cp "$scratch/$name-bundle"/{README.md,learning_curve.png} "$(dirname "$0")/$name"
    else
        sb3-ext push "$scratch/$name" "$owner/$name" "$@"
    fi
done

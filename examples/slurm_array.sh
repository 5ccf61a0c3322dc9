#!/usr/bin/env bash
#SBATCH --array=1-5
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# Five tasks share one study. Submit this again to go on with it.
# Their 20 workers need up to 80 connections, and PostgreSQL allows 100 by default. For more, raise max_connections.
# Export OPTUNA_STORAGE=postgresql://USER@HOST/DATABASE first, with the password in ~/.pgpass.
set -euo pipefail

# With exec, the worker itself gets the SIGTERM of scancel and of preemption.
exec sb3-ext tune dual-clip-ppo CartPole-v1 --storage "${OPTUNA_STORAGE:?}" \
    --trials 500 --workers "${SLURM_CPUS_PER_TASK:-1}" --time-limit 230m "$@"

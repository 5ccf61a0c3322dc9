format: 1
extends: ppo

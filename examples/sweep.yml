# sb3-ext sweep examples/sweep.yml --workers 2
format: 1
algorithms: [dual-clip-ppo]
envs: [CartPole-v1, Acrobot-v1]
seeds: 3
timesteps: 20000
set:
  n_steps: 256
options:
  n_epochs: [4, 20]
variants:
  plain: {dual_clip: null}
  dual-clip: {dual_clip: 3}

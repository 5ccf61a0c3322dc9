recommended: true
algorithms: [huber-sac]
envs: [Pendulum-v1, LunarLanderContinuous-v3]
seeds: 5
config: configs/sac.yml
episodes: 100
set: {eval_freq: 0}

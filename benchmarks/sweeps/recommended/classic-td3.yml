recommended: true
algorithms: [huber-td3]
envs: [Pendulum-v1, LunarLanderContinuous-v3]
seeds: 5
config: configs/td3.yml
episodes: 100
set: {eval_freq: 0}

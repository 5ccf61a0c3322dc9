recommended: true
algorithms: [dual-clip-ppo]
envs: [CartPole-v1, Acrobot-v1, Pendulum-v1, LunarLander-v3, LunarLanderContinuous-v3]
seeds: 5
config: configs/ppo.yml
episodes: 100
set: {eval_freq: 0}

recommended: true
algorithms: [dual-clip-ppo]
envs: [CartPole-v1, Acrobot-v1, Pendulum-v1, LunarLander-v3, LunarLanderContinuous-v3]
seeds: [5, 6, 7, 8, 9]  # Seeds 0 to 4 had a say in the recipe's activation function.
config: configs/ppo.yml
episodes: 100
set: {eval_freq: 0}

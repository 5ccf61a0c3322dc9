algorithms: [value-clip-ppo]
envs: [CartPole-v1, Acrobot-v1, MountainCar-v0, LunarLander-v3, Pendulum-v1, MountainCarContinuous-v0, LunarLanderContinuous-v3]
seeds: 5
episodes: 100
set: {eval_freq: 0}

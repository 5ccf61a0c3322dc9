recommended: true
algorithms: [discrete-sac, rainbow]
envs: [CartPole-v1, Acrobot-v1, LunarLander-v3]
seeds: 5
config: configs/dqn.yml
episodes: 100
set: {eval_freq: 0}

algorithms: [categorical-dqn]
envs: [LunarLander-v3]
seeds: 5
episodes: 100
set: {eval_freq: 0}

recommended: true
algorithms: [huber-td3]
envs: [HalfCheetah-v5, benchmarks.plants:Crane-v0]
seeds: 3
config: configs/priorities.yml
set: {eval_freq: 0}
variants:
  loss-adjusted: {}
  ordinary: {prioritized_replay: true, prioritized_replay_alpha: 0.6, huber_delta: null}
  uniform: {prioritized_replay: false, huber_delta: null}

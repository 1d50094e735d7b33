# The second stage, `--after` the first: two rates, three seeds.
name: train
command: >-
  python {{ job_dir }}/fit.py --data {{ after_dir }}/data --out {{ run_dir }}
  --lr {{ lr }} --seed {{ seed }} --epochs {{ epochs }}
ranks: 1
gpus_per_rank: 0
time: 5m
inputs: ["{{ after_dir }}/data"]
params:
  epochs: 10
sweep:
  params.lr: [0.1, 0.01]
  params.seed: [1, 2, 3]

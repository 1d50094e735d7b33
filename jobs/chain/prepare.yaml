# The first stage: splits scikit-learn's digits, and writes them into its own run directory.
name: prepare
command: python {{ job_dir }}/prepare.py --out {{ run_dir }}/data --split-seed {{ split_seed }}
ranks: 1
gpus_per_rank: 0
time: 5m
params:
  split_seed: 0

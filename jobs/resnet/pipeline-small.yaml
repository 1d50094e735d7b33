# The program of pipeline.yaml, with a ResNet-8 on the digits. `--ranks 1` gives the run that it must match.
command: >-
  python {{ job_dir }}/pipeline.py --data digits
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }} --schedule {{ schedule }}
ranks: 2
global_batch: 96
data_parallel: 1
grad_accum: 4 # the micro-batches
cpus_per_rank: 1
time: 5m
params:
  model: cifar-resnet8
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 6
  decay_at: 4
  schedule: 1f1b
expect:
  val.accuracy: {min: 0.95} # our own bound, not a published one

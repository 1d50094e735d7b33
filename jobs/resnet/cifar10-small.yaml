# The program of cifar10.yaml, with a ResNet-8 on the digits.
command: >-
  python {{ job_dir }}/data_parallel.py --data digits
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
ranks: 2
global_batch: 96
cpus_per_rank: 1
time: 5m
params:
  model: cifar-resnet8
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 6
  decay_at: 4
expect:
  val.accuracy: {min: 0.95} # our own bound, not a published one

# The program and the rule of imagenet.yaml, with a ResNet-18 on the digits at four times the base batch.
command: >-
  python {{ job_dir }}/data_parallel.py --data digits
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
  --base-batch {{ base_batch }} --warmup-epochs {{ warmup_epochs }} --nesterov --no-norm-decay
ranks: 2
global_batch: 128
cpus_per_rank: 1
time: 5m
params:
  model: resnet18
  norm: batch
  seed: 0
  lr: 0.02
  epochs: 5
  decay_at: 4
  base_batch: 32
  warmup_epochs: 2
expect:
  val.accuracy: {min: 0.9} # our own bound, not a published one

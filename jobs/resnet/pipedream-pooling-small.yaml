# As pipedream-small.yaml, in stages of 1 + 1 + 2 ranks. The second only pools, and has no parameters.
command: >-
  python {{ job_dir }}/pipedream.py --data digits
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }} --stage-map {{ job_dir }}/{{ stage_map }}
ranks: 4
stages: &map stage-maps/resnet8-1+1+2.json
global_batch: 96
grad_accum: 6 # micro-batches for each replica of the first stage
cpus_per_rank: 1
time: 5m
params:
  model: cifar-resnet8
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 6
  decay_at: 4
  stage_map: *map
expect:
  val.accuracy: {min: 0.95} # our own bound, not a published one

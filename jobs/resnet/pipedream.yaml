# He et al.'s ResNet-32 on CIFAR-10 in PipeDream's stages: three replicas of the first, and one of the second.
command: >-
  python {{ job_dir }}/pipedream.py --data cifar10 --data-dir {{ data_dir }} --workers {{ workers }}
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }} --stage-map {{ job_dir }}/{{ stage_map }}
ranks: 4
stages: &map stage-maps/resnet32-3+1.json
global_batch: 126 # the paper's 128 does not divide by three
grad_accum: 2 # micro-batches for each replica of the first stage
time: 4h
max_requeues: 5
params:
  data_dir: data
  workers: 4
  model: cifar-resnet32
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 164
  decay_at: 82,123
  stage_map: *map
expect:
  val.accuracy: {value: 92.49%, within: 0.01} # He et al., arXiv:1512.03385, Table 6; the margin is ours

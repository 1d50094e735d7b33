# ResNet-50 on ImageNet, with the rule of Goyal et al.: the learning rate grows with the global batch.
command: >-
  python {{ job_dir }}/data_parallel.py --data imagenet --data-dir {{ data_dir }} --workers {{ workers }}
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
  --base-batch {{ base_batch }} --warmup-epochs {{ warmup_epochs }} --nesterov --no-norm-decay
ranks: 8
global_batch: 256
time: 12h
max_requeues: 10
params:
  data_dir: data/imagenet
  workers: 8
  model: resnet50
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 90
  decay_at: 30,60,80
  base_batch: 256
  warmup_epochs: 5
expect:
  val.accuracy: {value: 76.40%, within: 0.005} # Goyal et al., arXiv:1706.02677, Table 1; the margin is ours

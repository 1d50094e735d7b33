# He et al.'s ResNet-32 on CIFAR-10, with Horovod.
command: >-
  python {{ job_dir }}/with_horovod.py --data cifar10 --data-dir {{ data_dir }} --workers {{ workers }}
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
launcher: mpiexec
ranks: 2
global_batch: 128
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
expect:
  val.accuracy: {value: 92.49%, within: 0.01} # He et al., arXiv:1512.03385, Table 6; the margin is ours

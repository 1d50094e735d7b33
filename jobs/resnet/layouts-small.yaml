# The study of layouts.yaml, with a ResNet-8 on the digits.
command: >-
  python {{ job_dir }}/data_parallel.py --data digits
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
global_batch: 96
cpus_per_rank: 1
time: 5m
max_parallel: 1
params:
  model: cifar-resnet8
  norm: batch
  seed: 0
  lr: 0.1
  epochs: 6
  decay_at: 4
expect:
  val.accuracy: {min: 0.8} # our own bound, not a published one
sweep:
  - {params.norm: batch, launcher: srun, nodes: 1, ranks_per_node: 4}
  - {params.norm: batch, launcher: srun, nodes: 2, ranks_per_node: 2}
  - {params.norm: batch, launcher: srun, nodes: 4, ranks_per_node: 1}
  - {params.norm: batch, launcher: torchrun, nodes: 1, ranks_per_node: 4}
  - {params.norm: batch, launcher: torchrun, nodes: 2, ranks_per_node: 2}
  - {params.norm: batch, launcher: torchrun, nodes: 4, ranks_per_node: 1}
  - {params.norm: batch, launcher: per-node, nodes: 1, ranks_per_node: 4}
  - {params.norm: batch, launcher: per-node, nodes: 2, ranks_per_node: 2}
  - {params.norm: batch, launcher: per-node, nodes: 4, ranks_per_node: 1}
  # Half the ranks: with the same batch in each pass, then with twice as much.
  - {params.norm: batch, launcher: srun, nodes: 1, ranks_per_node: 2, grad_accum: 2}
  - {params.norm: batch, launcher: srun, nodes: 1, ranks_per_node: 2}
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 4}
  - {params.norm: group, launcher: srun, nodes: 2, ranks_per_node: 2}
  - {params.norm: group, launcher: srun, nodes: 4, ranks_per_node: 1}
  - {params.norm: group, launcher: torchrun, nodes: 1, ranks_per_node: 4}
  - {params.norm: group, launcher: torchrun, nodes: 2, ranks_per_node: 2}
  - {params.norm: group, launcher: torchrun, nodes: 4, ranks_per_node: 1}
  - {params.norm: group, launcher: per-node, nodes: 1, ranks_per_node: 4}
  - {params.norm: group, launcher: per-node, nodes: 2, ranks_per_node: 2}
  - {params.norm: group, launcher: per-node, nodes: 4, ranks_per_node: 1}
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 2, grad_accum: 2}
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 2}

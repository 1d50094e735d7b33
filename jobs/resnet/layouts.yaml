# One seed and one global batch of He et al.'s ResNet-32 on CIFAR-10, in 22 layouts. Launcher per-node is mp.spawn.
command: >-
  python {{ job_dir }}/data_parallel.py --data cifar10 --data-dir {{ data_dir }} --workers {{ workers }}
  --model {{ model }} --norm {{ norm }} --seed {{ seed }} --batch-size {{ batch_per_rank }} --grad-accum {{ grad_accum }}
  --lr {{ lr }} --epochs {{ epochs }} --decay-at {{ decay_at }}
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
expect: # nothing was published for GroupNorm, so those points skip it
  val.accuracy: {value: 92.49%, within: 0.01} # He et al., arXiv:1512.03385, Table 6; the margin is ours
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
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 4, skip_checks: expectation}
  - {params.norm: group, launcher: srun, nodes: 2, ranks_per_node: 2, skip_checks: expectation}
  - {params.norm: group, launcher: srun, nodes: 4, ranks_per_node: 1, skip_checks: expectation}
  - {params.norm: group, launcher: torchrun, nodes: 1, ranks_per_node: 4, skip_checks: expectation}
  - {params.norm: group, launcher: torchrun, nodes: 2, ranks_per_node: 2, skip_checks: expectation}
  - {params.norm: group, launcher: torchrun, nodes: 4, ranks_per_node: 1, skip_checks: expectation}
  - {params.norm: group, launcher: per-node, nodes: 1, ranks_per_node: 4, skip_checks: expectation}
  - {params.norm: group, launcher: per-node, nodes: 2, ranks_per_node: 2, skip_checks: expectation}
  - {params.norm: group, launcher: per-node, nodes: 4, ranks_per_node: 1, skip_checks: expectation}
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 2, grad_accum: 2, skip_checks: expectation}
  - {params.norm: group, launcher: srun, nodes: 1, ranks_per_node: 2, skip_checks: expectation}

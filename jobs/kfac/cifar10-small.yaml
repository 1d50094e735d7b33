# The two runs of cifar10.yaml on CPUs, with a ResNet-20 on the digits.
# The program multiplies --base-lr by the world size, so it is given per rank: the paper's 0.1 for every 128 images.
command: >-
  python {{ job_dir }}/on_digits.py {{ checkout }}/examples/torch_cifar10_resnet.py
  --model {{ model }} --log-dir {{ run_dir }}/kfac --no-cuda --backend gloo --data-dir {{ run_dir }}
  --batch-size {{ batch_per_rank }} --batches-per-allreduce {{ grad_accum }} --base-lr $(( {{ batch_per_rank }} * 78125 ))e-8
  --epochs {{ epochs }} --warmup-epochs 1 --lr-decay $DECAY_AT --kfac-inv-update-steps {{ kfac_every }}
launcher: torchrun
ranks: 2
global_batch: 64
cpus_per_rank: 1
time: 10m
max_parallel: 1
env:
  PYTHONPATH: "{{ checkout }}:${PYTHONPATH:-}"
params:
  checkout: kfac-pytorch
  model: resnet20
sweep:
  - {params.kfac_every: 10, params.epochs: 6, env.DECAY_AT: 4} # K-FAC
  - {params.kfac_every: 0, params.epochs: 6, env.DECAY_AT: 4} # SGD
expect:
  val.accuracy: {min: 0.8} # our own bound, not a published one

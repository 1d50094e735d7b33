# K-FAC against SGD on CIFAR-10, as in Pauloski et al., from branch kfac-opt or kfac-lw of your checkout, with Horovod.
# The program multiplies --base-lr by the world size, so it is given per rank: the paper's 0.1 for every 128 images.
command: >-
  python {{ checkout }}/examples/pytorch_cifar10_resnet.py
  --model {{ model }} --log-dir {{ run_dir }}/kfac --dir {{ data_dir }}
  --batch-size {{ batch_per_rank }} --base-lr $(( {{ batch_per_rank }} * 78125 ))e-8
  --epochs {{ epochs }} --warmup-epochs 5 --lr-decay $DECAY_AT --kfac-update-freq {{ kfac_every }}
launcher: mpiexec
ranks: 4
global_batch: 512
time: 4h
env:
  PYTHONPATH: "{{ checkout }}/kfac:{{ checkout }}:${PYTHONPATH:-}" # for kfac-lw, then for kfac-opt
params:
  checkout: kfac-pytorch
  data_dir: data
  model: resnet32
sweep:
  - {params.kfac_every: 10, params.epochs: 100, env.DECAY_AT: 35 75 90} # K-FAC
  - {params.kfac_every: 0, params.epochs: 200, env.DECAY_AT: 100 150} # SGD
expect:
  test.accuracy: {min: 92.49%} # the pass mark of arXiv:2007.00784, section VI

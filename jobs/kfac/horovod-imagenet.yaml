# K-FAC against SGD on ImageNet, as in Pauloski et al., from branch kfac-opt of your checkout, with Horovod.
# The program multiplies --base-lr by the world size, so it is given per rank: the paper's 0.0125 for every 32 images.
command: >-
  python {{ checkout }}/examples/pytorch_imagenet_resnet.py
  --model {{ model }} --log-dir {{ run_dir }}/kfac --train-dir {{ data_dir }}/train --val-dir {{ data_dir }}/val
  --batch-size {{ batch_per_rank }} --base-lr $(( {{ batch_per_rank }} * 390625 ))e-9
  --epochs {{ epochs }} --warmup-epochs 5 --lr-decay $DECAY_AT --kfac-update-freq {{ kfac_every }}
  --label-smoothing 0.1 --damping 0.001
launcher: mpiexec
ranks: 16
global_batch: 512
time: 24h
env:
  PYTHONPATH: "{{ checkout }}:${PYTHONPATH:-}"
params:
  checkout: kfac-pytorch
  data_dir: data/imagenet
  model: resnet50
sweep:
  - {params.kfac_every: 10, params.epochs: 55, env.DECAY_AT: 25 35 40 45 50} # K-FAC
  - {params.kfac_every: 0, params.epochs: 90, env.DECAY_AT: 30 40 80} # SGD
expect:
  val.accuracy: {min: 75.9%} # the pass mark of arXiv:2007.00784, section VI

# timm's own train.py, from your checkout, with the ResNeXt-50 recipe that its manual gives for 8 GPUs.
command: >-
  python {{ checkout }}/train.py --data-dir {{ data_dir }} --workers {{ workers }} --model {{ model }}
  --batch-size {{ batch_per_rank }} --grad-accum-steps {{ grad_accum }} --amp --dist-bn reduce
  --epochs {{ epochs }} --sched cosine --lr {{ lr }} --warmup-epochs 5 --weight-decay 1e-4
  --aa rand-m7-mstd0.5-inc1 --reprob 0.4 --recount 3 --remode pixel
  --output {{ run_dir }} --experiment timm --resume "$(ls {{ run_dir }}/timm/last.pth.tar 2>/dev/null)"
ranks: 8
global_batch: 1536
time: 12h
max_requeues: 10
params:
  checkout: pytorch-image-models
  data_dir: data/imagenet
  workers: 6
  model: resnext50_32x4d
  lr: 0.6
  epochs: 240
expect:
  val.accuracy: {value: 79.762%, within: 0.005} # hfdocs/source/training_script.mdx at aa4b585; the margin is ours

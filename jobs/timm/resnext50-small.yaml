# timm's train.py on two nodes' CPUs, with one of its tiny test ResNets on the digits.
setup:
  - python {{ job_dir }}/write_digits.py {{ run_dir }}/digits
command: >-
  python {{ job_dir }}/on_cpu.py {{ checkout }}/train.py --device cpu --data-dir {{ run_dir }}/digits --workers 1
  --model {{ model }} --num-classes 10 --img-size 32 --crop-pct 1 --no-aug
  --batch-size {{ batch_per_rank }} --grad-accum-steps {{ grad_accum }} --dist-bn reduce
  --epochs {{ epochs }} --sched cosine --lr {{ lr }} --warmup-epochs 0
  --output {{ run_dir }} --experiment timm --resume "$(ls {{ run_dir }}/timm/last.pth.tar 2>/dev/null)"
nodes: 2
ranks_per_node: 1
global_batch: 64
cpus_per_rank: 1
time: 5m
params:
  checkout: pytorch-image-models
  model: test_resnet
  lr: 0.1
  epochs: 5
expect:
  val.accuracy: {min: 0.9} # our own bound, not a published one

# The third stage, `--after-each` point of the second: the accuracy on the images that training never saw.
name: evaluate
command: python {{ job_dir }}/evaluate.py --model {{ after_dir }}/model.pt
ranks: 1
gpus_per_rank: 0
time: 5m
inputs: ["{{ after_dir }}/model.pt"]

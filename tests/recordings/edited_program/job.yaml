name: train
command: python train.py
time: 00:04:00
workdir: /home/user/project
setup:
- python edit.py train

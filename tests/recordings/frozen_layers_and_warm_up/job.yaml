name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py frozen_layers_and_warm_up
ranks: 2
time: 00:04:00
workdir: /home/user/project

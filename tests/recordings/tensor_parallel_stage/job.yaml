name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py tensor_parallel
ranks: 2
time: 00:04:00
workdir: /home/user/project
stages:
- - 0
  - 1

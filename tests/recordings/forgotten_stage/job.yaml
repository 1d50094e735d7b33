name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py forgotten_stage
ranks: 2
time: 00:04:00
workdir: /home/user/project
stages:
- - 0
- - 1

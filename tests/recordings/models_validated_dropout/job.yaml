name: loops
command: python /home/user/hpckit/tests/programs/loops.py models.validated dropout
ranks: 1
time: 00:04:00
workdir: /home/user/project

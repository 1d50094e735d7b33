name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py slow_backward
ranks: 2
time: 00:04:00
workdir: /home/user/project

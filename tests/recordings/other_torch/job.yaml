name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py other_torch
ranks: 3
time: 00:04:00
workdir: /home/user/project

name: paced
command: python /home/user/hpckit/tests/programs/paced.py learns-nothing
time: 00:04:00
workdir: /home/user/project

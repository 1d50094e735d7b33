name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py accumulation
ranks: 2
time: 00:04:00
workdir: /home/user/project

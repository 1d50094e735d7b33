name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py zero_bubble
ranks: 2
time: 00:04:00
workdir: /home/user/project

name: loops
command: python /home/user/hpckit/tests/programs/loops.py schedules.scheduled floor
ranks: 1
time: 00:04:00
workdir: /home/user/project

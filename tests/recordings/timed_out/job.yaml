name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py timed_out
ranks: 3
time: 00:04:00
workdir: /home/user/project

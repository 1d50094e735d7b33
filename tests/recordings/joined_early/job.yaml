name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py joined_early
ranks: 2
time: 00:04:00
workdir: /home/user/project

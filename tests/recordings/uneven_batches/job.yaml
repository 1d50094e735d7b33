name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py uneven
ranks: 2
time: 00:04:00
workdir: /home/user/project
hang_after: 00:00:04
on_hang: cancel

name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py no_ddp
ranks: 2
time: 00:04:00
workdir: /home/user/project
data_parallel: 2

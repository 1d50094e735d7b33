name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py no_ddp_and_no_seed
ranks: 2
time: 00:04:00
workdir: /home/user/project

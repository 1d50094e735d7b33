name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py no_sampler
ranks: 2
time: 00:04:00
workdir: /home/user/project

name: resuming
command: python /home/user/hpckit/tests/programs/resuming.py no-optimizer
ranks: 2
time: 00:04:00
workdir: /home/user/project
max_requeues: 1

name: checkpoints
command: python /home/user/hpckit/tests/programs/checkpoints.py all_ranks_save
ranks: 2
time: 00:04:00
workdir: /home/user/project

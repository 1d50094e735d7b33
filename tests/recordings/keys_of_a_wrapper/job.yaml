name: checkpoints
command: python /home/user/hpckit/tests/programs/checkpoints.py keys_of_a_wrapper
ranks: 2
time: 00:04:00
workdir: /home/user/project

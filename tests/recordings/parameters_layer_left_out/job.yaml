name: loops
command: python /home/user/hpckit/tests/programs/loops.py parameters.layer_left_out
ranks: 2
time: 00:04:00
workdir: /home/user/project

name: loops
command: python /home/user/hpckit/tests/programs/loops.py gradients.with_scaler unscaled twice
ranks: 1
time: 00:04:00
workdir: /home/user/project

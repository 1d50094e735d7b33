name: loops
command: python /home/user/hpckit/tests/programs/loops.py gradients.with_scaler unscaled always
ranks: 1
time: 00:04:00
workdir: /home/user/project

python /home/user/hpckit/tests/programs/loops.py gradients.with_scaler unscaled always

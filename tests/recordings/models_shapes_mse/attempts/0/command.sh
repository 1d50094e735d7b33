python /home/user/hpckit/tests/programs/loops.py models.shapes mse

python /home/user/hpckit/tests/programs/loops.py models.frozen batch_norm

python /home/user/hpckit/tests/programs/loops.py gradients.clipped_on_one_rank

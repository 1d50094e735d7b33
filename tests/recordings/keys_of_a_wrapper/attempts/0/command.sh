python /home/user/hpckit/tests/programs/checkpoints.py keys_of_a_wrapper

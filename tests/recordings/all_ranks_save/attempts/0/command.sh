python /home/user/hpckit/tests/programs/checkpoints.py all_ranks_save

python /home/user/hpckit/tests/programs/loading.py subset_sharded_again

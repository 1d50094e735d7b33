python /home/user/hpckit/tests/programs/meshes.py tp clipped_on_one_rank

python /home/user/hpckit/tests/programs/meshes.py tp global_rank

python /home/user/hpckit/tests/programs/meshes.py fsdp_tp

python /home/user/hpckit/tests/programs/meshes.py fsdp2 no_root

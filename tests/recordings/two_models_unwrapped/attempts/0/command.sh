python /home/user/hpckit/tests/programs/meshes.py two_models unwrapped

python /home/user/hpckit/tests/programs/meshes.py hsdp same_batches

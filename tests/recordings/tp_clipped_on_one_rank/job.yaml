name: meshes
command: python /home/user/hpckit/tests/programs/meshes.py tp clipped_on_one_rank
ranks: 2
time: 00:04:00
workdir: /home/user/project

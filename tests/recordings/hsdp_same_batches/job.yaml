name: meshes
command: python /home/user/hpckit/tests/programs/meshes.py hsdp same_batches
ranks: 4
time: 00:04:00
workdir: /home/user/project

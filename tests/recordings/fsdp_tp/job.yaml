name: meshes
command: python /home/user/hpckit/tests/programs/meshes.py fsdp_tp
ranks: 4
time: 00:04:00
workdir: /home/user/project

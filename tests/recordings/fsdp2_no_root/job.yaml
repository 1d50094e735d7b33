name: meshes
command: python /home/user/hpckit/tests/programs/meshes.py fsdp2 no_root
ranks: 2
time: 00:04:00
workdir: /home/user/project

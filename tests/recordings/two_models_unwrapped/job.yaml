name: meshes
command: python /home/user/hpckit/tests/programs/meshes.py two_models unwrapped
ranks: 2
time: 00:04:00
workdir: /home/user/project

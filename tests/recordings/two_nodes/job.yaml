name: ddp
command: python /home/user/hpckit/tests/programs/ddp.py
nodes: 2
ranks_per_node: 2
time: 00:04:00
workdir: /home/user/project

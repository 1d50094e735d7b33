name: 'true'
command: 'true'
nodes: 2
ranks_per_node: 2
gpus_per_rank: 0
time: 00:04:00
workdir: /home/user/project

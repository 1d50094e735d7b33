name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py stuck_with_the_gil
nodes: 2
ranks_per_node: 1
workdir: /home/user/project
hang_after: 00:00:08

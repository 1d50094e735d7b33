name: loops
command: python /home/user/hpckit/tests/programs/loops.py parameters.unused_pooler_and_head
ranks: 1
time: 00:04:00
workdir: /home/user/project

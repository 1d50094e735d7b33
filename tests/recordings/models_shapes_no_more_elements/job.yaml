name: loops
command: python /home/user/hpckit/tests/programs/loops.py models.shapes no_more_elements
ranks: 1
time: 00:04:00
workdir: /home/user/project

name: frameworks
command: python /home/user/hpckit/tests/programs/frameworks.py lightning
ranks: 2
time: 00:04:00
workdir: /home/user/project

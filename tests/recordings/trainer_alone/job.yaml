name: frameworks
command: python /home/user/hpckit/tests/programs/frameworks.py trainer alone
ranks: 2
time: 00:04:00
workdir: /home/user/project

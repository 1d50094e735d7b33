name: loading
command: python /home/user/hpckit/tests/programs/loading.py workers_repeat
ranks: 2
time: 00:04:00
workdir: /home/user/project

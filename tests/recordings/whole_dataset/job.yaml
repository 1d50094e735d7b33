name: loading
command: python /home/user/hpckit/tests/programs/loading.py whole_dataset
ranks: 2
time: 00:04:00
workdir: /home/user/project

name: loading
command: python /home/user/hpckit/tests/programs/loading.py subset_sharded_again
ranks: 2
time: 00:04:00
workdir: /home/user/project

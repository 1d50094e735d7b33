name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py workers_validation_and_batch_norm
ranks: 2
time: 00:04:00
workdir: /home/user/project

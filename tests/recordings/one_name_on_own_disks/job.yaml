name: checkpoints
command: python /home/user/hpckit/tests/programs/checkpoints.py one_name_on_own_disks
ranks: 2
time: 00:04:00
workdir: /home/user/project

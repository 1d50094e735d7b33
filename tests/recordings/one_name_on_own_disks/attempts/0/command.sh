python /home/user/hpckit/tests/programs/checkpoints.py one_name_on_own_disks

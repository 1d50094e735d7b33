python /home/user/hpckit/tests/programs/paced.py learns-nothing

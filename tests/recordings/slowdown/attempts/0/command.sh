python /home/user/hpckit/tests/programs/paced.py slows-down

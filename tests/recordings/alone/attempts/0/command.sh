python /home/user/hpckit/tests/programs/faulty.py alone

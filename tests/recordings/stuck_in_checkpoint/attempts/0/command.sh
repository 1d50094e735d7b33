python /home/user/hpckit/tests/programs/faulty.py stuck

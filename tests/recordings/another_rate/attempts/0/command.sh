python /home/user/hpckit/tests/programs/faulty.py another_rate

python /home/user/hpckit/tests/programs/counting.py

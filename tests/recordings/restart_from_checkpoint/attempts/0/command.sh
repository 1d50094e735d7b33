python /home/user/hpckit/tests/programs/counting.py hangs saves from-1

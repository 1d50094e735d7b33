python /home/user/hpckit/tests/programs/resuming.py

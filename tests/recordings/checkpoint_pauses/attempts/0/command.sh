python /home/user/hpckit/tests/programs/paced.py pauses

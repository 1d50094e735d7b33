python /home/user/hpckit/tests/programs/healthy.py zero_bubble

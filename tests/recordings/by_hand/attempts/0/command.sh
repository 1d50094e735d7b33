python /home/user/hpckit/tests/programs/healthy.py by_hand

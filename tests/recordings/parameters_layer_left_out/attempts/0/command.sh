python /home/user/hpckit/tests/programs/loops.py parameters.layer_left_out

python /home/user/hpckit/tests/programs/healthy.py tensor_parallel

python /home/user/hpckit/tests/programs/healthy.py traced_and_compiled_whole

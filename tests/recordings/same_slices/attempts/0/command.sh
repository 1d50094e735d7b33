python /home/user/hpckit/tests/programs/faulty.py same_slices

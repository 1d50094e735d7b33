python /home/user/hpckit/tests/programs/faulty.py other_torch

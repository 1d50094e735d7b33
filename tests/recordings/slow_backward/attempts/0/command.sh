python /home/user/hpckit/tests/programs/faulty.py slow_backward

python /home/user/hpckit/tests/programs/faulty.py timed_out

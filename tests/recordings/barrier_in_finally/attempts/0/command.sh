python /home/user/hpckit/tests/programs/faulty.py barrier_in_finally

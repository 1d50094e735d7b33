python /home/user/hpckit/tests/programs/faulty.py joined_early

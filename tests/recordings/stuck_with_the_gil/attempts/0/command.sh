python /home/user/hpckit/tests/programs/faulty.py stuck_with_the_gil

python /home/user/hpckit/tests/programs/faulty.py forgotten_stage

python /home/user/hpckit/tests/programs/faulty.py empty_stage

python /home/user/hpckit/tests/programs/faulty.py empty_stage_with_optimizer

python /home/user/hpckit/tests/programs/checkpoints.py second_try

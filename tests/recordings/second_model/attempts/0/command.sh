python /home/user/hpckit/tests/programs/healthy.py second_model

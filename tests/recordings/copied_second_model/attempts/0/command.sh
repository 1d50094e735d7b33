python /home/user/hpckit/tests/programs/faulty.py copied_second_model

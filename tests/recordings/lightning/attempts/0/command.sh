python /home/user/hpckit/tests/programs/frameworks.py lightning

python /home/user/hpckit/tests/programs/frameworks.py accelerate

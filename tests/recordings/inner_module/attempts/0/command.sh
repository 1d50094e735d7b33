python /home/user/hpckit/tests/programs/faulty.py inner_module

python /home/user/hpckit/tests/programs/faulty.py no_ddp

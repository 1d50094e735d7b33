python /home/user/hpckit/tests/programs/faulty.py no_ddp_and_no_seed

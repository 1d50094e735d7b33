python /home/user/hpckit/tests/programs/faulty.py poisoned_batch

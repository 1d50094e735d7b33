python /home/user/hpckit/tests/programs/faulty.py fsdp_without_sampler

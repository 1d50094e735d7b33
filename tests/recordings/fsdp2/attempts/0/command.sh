python /home/user/hpckit/tests/programs/healthy.py fsdp2

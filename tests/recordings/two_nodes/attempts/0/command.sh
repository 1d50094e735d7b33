python /home/user/hpckit/tests/programs/ddp.py

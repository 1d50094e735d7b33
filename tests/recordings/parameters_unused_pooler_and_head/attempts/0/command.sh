python /home/user/hpckit/tests/programs/loops.py parameters.unused_pooler_and_head

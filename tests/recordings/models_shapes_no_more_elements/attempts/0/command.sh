python /home/user/hpckit/tests/programs/loops.py models.shapes no_more_elements

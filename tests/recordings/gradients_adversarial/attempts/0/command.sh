python /home/user/hpckit/tests/programs/loops.py gradients.adversarial

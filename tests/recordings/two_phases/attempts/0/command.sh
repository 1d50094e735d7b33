python /home/user/hpckit/tests/programs/healthy.py two_phases

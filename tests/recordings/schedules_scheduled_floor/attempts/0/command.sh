python /home/user/hpckit/tests/programs/loops.py schedules.scheduled floor

python /home/user/hpckit/tests/programs/loading.py workers_repeat

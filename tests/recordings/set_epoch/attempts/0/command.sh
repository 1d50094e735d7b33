python /home/user/hpckit/tests/programs/loading.py set_epoch

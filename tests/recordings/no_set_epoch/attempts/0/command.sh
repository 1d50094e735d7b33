python /home/user/hpckit/tests/programs/loading.py no_set_epoch

python /home/user/hpckit/tests/programs/loading.py whole_dataset

python /home/user/hpckit/tests/programs/healthy.py workers_validation_and_batch_norm

python /home/user/hpckit/tests/programs/healthy.py sliced_batches_and_checkpointing

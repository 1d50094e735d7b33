python /home/user/hpckit/tests/programs/healthy.py frozen_layers_and_warm_up

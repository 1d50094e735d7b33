python /home/user/hpckit/tests/programs/healthy.py scaler

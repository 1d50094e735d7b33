name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py second_model
ranks: 2
time: 00:04:00
workdir: /home/user/project

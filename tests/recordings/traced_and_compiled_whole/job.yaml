name: healthy
command: python /home/user/hpckit/tests/programs/healthy.py traced_and_compiled_whole
ranks: 1
time: 00:04:00
workdir: /home/user/project

name: on_gpu
command: python on_gpu.py plain
ranks: 1
time: 00:02:00
workdir: /home/user/project

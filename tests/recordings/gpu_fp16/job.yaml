name: on_gpu
command: python on_gpu.py fp16
ranks: 1
time: 00:02:00
workdir: /home/user/project

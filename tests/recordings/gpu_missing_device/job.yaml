name: on_gpu
command: python on_gpu.py missing_device
ranks: 1
time: 00:02:00
workdir: /home/user/project

name: on_gpu
command: python on_gpu.py out_of_memory
ranks: 1
time: 00:02:00
workdir: /home/user/project

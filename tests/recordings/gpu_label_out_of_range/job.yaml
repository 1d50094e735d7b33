name: on_gpu
command: python on_gpu.py label_out_of_range
ranks: 1
time: 00:02:00
workdir: /home/user/project

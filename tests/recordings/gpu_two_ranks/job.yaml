name: on_gpu
command: python on_gpu.py plain --two-hosts
nodes: 2
ranks_per_node: 1
gpus_per_rank: 0
time: 00:02:00
workdir: /home/user/project
env:
  CUDA_VISIBLE_DEVICES: '0'
  NCCL_SOCKET_IFNAME: lo

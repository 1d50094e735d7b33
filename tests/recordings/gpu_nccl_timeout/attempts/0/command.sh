python on_gpu.py stuck_rank --two-hosts

python on_gpu.py plain --two-hosts

python on_gpu.py plain

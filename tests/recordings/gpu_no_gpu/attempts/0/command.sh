python on_gpu.py no_gpu

python on_gpu.py missing_device

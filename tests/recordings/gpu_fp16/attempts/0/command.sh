python on_gpu.py fp16

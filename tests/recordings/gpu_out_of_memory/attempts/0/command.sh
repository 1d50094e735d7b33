python on_gpu.py out_of_memory

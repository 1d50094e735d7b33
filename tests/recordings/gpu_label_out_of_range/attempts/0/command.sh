python on_gpu.py label_out_of_range

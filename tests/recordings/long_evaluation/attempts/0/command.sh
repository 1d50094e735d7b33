python -c $'import time, torch, hpckit; hpckit.log(1, loss=1)\nfor batch in torch.utils.data.DataLoader(range(40)): time.sleep(0.25)'

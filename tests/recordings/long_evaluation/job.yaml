name: python
command: "python -c $'import time, torch, hpckit; hpckit.log(1, loss=1)\\nfor batch in torch.utils.data.DataLoader(range(40)): time.sleep(0.25)'"
time: 00:04:00
workdir: /home/user/project
hang_after: 00:00:04
on_hang: cancel

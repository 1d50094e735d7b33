name: counting
command: python /home/user/hpckit/tests/programs/counting.py hangs
time: 00:04:00
workdir: /home/user/project
hang_after: 00:00:02
on_hang: requeue
max_requeues: 1

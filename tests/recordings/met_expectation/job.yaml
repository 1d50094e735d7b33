name: counting
command: python /home/user/hpckit/tests/programs/counting.py
time: 00:04:00
workdir: /home/user/project
expect:
  loss:
    max: 0.03

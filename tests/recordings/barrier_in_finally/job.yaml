name: faulty
command: python /home/user/hpckit/tests/programs/faulty.py barrier_in_finally
ranks: 2
workdir: /home/user/project

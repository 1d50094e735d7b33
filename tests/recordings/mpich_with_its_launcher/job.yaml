name: world
command: ./world
ranks: 2
time: 00:04:00
launcher: mpiexec
workdir: /home/user/project
setup:
- mpicc.mpich /home/user/hpckit/tests/programs/world.c -o world
mpiexec:
- mpiexec.mpich

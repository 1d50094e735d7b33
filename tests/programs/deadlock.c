/* Sums over the ranks in a loop. In the third round, the last rank but one does what the first argument says. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((noinline)) void write_output(int seconds) { sleep(seconds); }

int main(int argc, char **argv) {
  int rank, size, sum, seconds = argc > 2 ? atoi(argv[2]) : 600;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (!strcmp(argv[1], "private")) { /* no debugger may attach */
    prctl(PR_SET_DUMPABLE, 0);
    write_output(seconds);
  }
  for (int round = 0; round < 5; round++) {
    if (round == 2 && !strcmp(argv[1], "all-compute")) write_output(seconds);
    if (round == 2 && rank == size - 2) {
      if (!strcmp(argv[1], "sleeps")) write_output(seconds);
      if (!strcmp(argv[1], "receives")) MPI_Recv(&sum, 1, MPI_INT, size - 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      if (!strcmp(argv[1], "leaves")) break;
    }
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("round %d of rank %d\n", round, rank);
    fflush(stdout);
  }
  MPI_Finalize();
  return 0;
}

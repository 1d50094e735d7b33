/* A SPANK plug-in that takes root's tasks off the mounts of shared_files.py, so that what they write is root's. */
#define _GNU_SOURCE
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

const char plugin_name[] = "root_jobs", plugin_type[] = "spank";
const unsigned plugin_version = SLURM_MAJOR << 16 | SLURM_MINOR << 8;

static int unmount_one(void) {
  FILE *mounts = setmntent("/proc/self/mounts", "r");
  struct mntent *mount;
  int done = 0;
  while (!done && (mount = getmntent(mounts)))
    done = hasmntopt(mount, "idmapped") && umount2(mount->mnt_dir, MNT_DETACH) == 0;
  endmntent(mounts);
  return done;
}

int slurm_spank_task_init(void *spank, int argc, char **argv) {
  char cwd[PATH_MAX];
  if (getuid() != 0 || !getcwd(cwd, sizeof cwd)) return 0;
  if (unshare(CLONE_NEWNS) != 0) return -1;
  while (unmount_one()) continue;
  return chdir(cwd);
}

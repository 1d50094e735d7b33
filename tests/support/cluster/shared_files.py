"""Runs a command where root's files belong to an ordinary user: shared_files.py USER EXCEPT COMMAND...

The tests run as root, and their Python, checkout and temporary directories may be closed to everyone else. ID-mapped
mounts swap root and USER in all but the system's directories and EXCEPT, and change nothing on disk. A file system that
cannot be mapped stays as it is. tests/slurm-cluster calls this in a mount namespace of the command's own.
"""

import contextlib
import ctypes
import os
import pwd
import signal
import stat
import struct
import sys

_SYSTEM = ("boot", "dev", "etc", "proc", "run", "sys", "usr")
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442  # Linux's numbers; older C libraries have no wrappers
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOUNT_ATTR_IDMAP, _CLONE_NEWUSER = 1, 4, 0x100000, 0x10000000
_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(*arguments):
    result = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _swapping_namespace(user):
    """Open a user namespace in which root and the user have each other's ids."""
    child = os.fork()
    if not child:
        _libc.unshare(_CLONE_NEWUSER)
        os.kill(os.getpid(), signal.SIGSTOP)
    os.waitpid(child, os.WUNTRACED)
    try:
        for name, own in (("uid_map", user.pw_uid), ("gid_map", user.pw_gid)):
            with open(f"/proc/{child}/{name}", "w") as file:
                file.write(f"0 {own} 1\n{own} 0 1\n1 1 {own - 1}\n{own + 1} {own + 1} {2**32 - 2 - own}\n")
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _clone(directory):
    return _syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(directory), _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC)


def _attach(tree, directory):
    _syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, os.fsencode(directory), _MOVE_MOUNT_F_EMPTY_PATH)


def _directories():
    """List the top directories to map, and then the file systems that are mounted inside them."""
    tops = {each.path for each in os.scandir("/") if each.is_dir(follow_symlinks=False) and each.name not in _SYSTEM}
    with open("/proc/self/mounts") as mounts:
        points = {line.split()[1] for line in mounts}
    return sorted(tops | {point for point in points if point.startswith(tuple(f"{top}/" for top in tops))})


def _share(user, untouched):
    attributes = struct.pack("4Q", _MOUNT_ATTR_IDMAP, 0, 0, _swapping_namespace(user))
    original, cwd = _clone(untouched), os.getcwd()
    for directory in _directories():
        with contextlib.suppress(OSError):
            tree = _clone(directory)
            _syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
            _attach(tree, directory)
    _attach(original, untouched)
    os.chdir(cwd)  # onto the new mount
    for descriptor in range(3):
        if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.fchown(descriptor, user.pw_uid, -1)  # or the user could not open /dev/stdout


if __name__ == "__main__":
    _share(pwd.getpwnam(sys.argv[1]), sys.argv[2])
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(sys.argv[3], sys.argv[3:])

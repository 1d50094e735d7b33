# Shared memory, a disk or a quota is full.

causes:
  - id: shm-exhausted
    summary: ran out of shared memory
    fix: enlarge /dev/shm (--shm-size in a container), clear stale segments from it, or use fewer DataLoader workers
    explains: [disk-full, python-exception]
    patterns:
      - 'insufficient shared memory \(shm\)|workers are out of shared memory|is killed by signal: Bus error'
      - 'unable to (write to|open shared memory object|resize) (file )?</torch_.*(No space|\(28\))|unable to write to file </torch_'
      - 'unable to allocate shared memory\(shm\)'
      - 'Error while (creating|allocating) shared memory segment|failed to create shared memory file|failed to extend /dev/shm/|NCCL WARN Call to posix_fallocate failed'
      - '/dev/shm.*No space left on device|No space left on device.*/dev/shm'
    # A write to a mapped file on a full /dev/shm is a SIGBUS, though a network file system can cause one too.
    likely_exit_codes: [135]
    likely:
      - 'failed \(exitcode: -7\)|exits with return code = -7|terminated with (signal SIGBUS|code -7)|Signal 7 \(SIGBUS\)'
      - '(Fatal Python error|Signal|tasks? [\d,-]+|EXIT STRING): Bus error|(Caught|exited on) signal 7\b|KILLED BY SIGNAL: 7\b'
      - '(^|: line \d+: +\d+ )Bus error( +\(core dumped\)|  |$)'
    hints: ['It appears as if there is not enough space for /dev/shm']

  - id: disk-full
    summary: could not write, as a disk or a quota is full
    fix: move caches and checkpoints to scratch space, and delete old ones
    explains: [python-exception]
    patterns:
      - '[Dd]isk quota exceeded|No space left on device|Not enough disk space\. Needed|database or disk is full'
    likely: ['PytorchStreamWriter failed writing file|inline_container\.cc:\d+\] \. unexpected pos']

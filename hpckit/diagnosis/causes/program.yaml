# The program's own faults.

causes:
  - id: ddp-unused-parameters
    summary: has parameters that got no gradient under DDP
    fix: remove or freeze them, or pass find_unused_parameters=True to DistributedDataParallel
    patterns:
      - 'Expected to have finished reduction in the prior iteration'
      - 'LightningModule has parameters that were not used in producing the loss'
      - 'Your training graph has changed in this iteration'

  - id: nan-loss
    summary: has a loss or gradients that are NaN or Inf
    fix: lower the learning rate, clip the gradients, use bf16 or fp32 instead of fp16, and check the data
    explains: [python-exception, device-side-assert, time-limit, cancelled, rank-failed, job-failed]
    fatal: ['(?i)loss is (nan|-?inf), stopping training']
    patterns:
      - 'loss scale already at minimum|Minimum loss scale reached|returned nan values in its \d+\w+ output'
      - '(?i)(Error|Exception): .*(training|model|loss) (has )?diverged|NanLossDuringTrainingError|Invalid loss, terminating training'
      - 'found (NaN|Inf) in local (grad norm|forward loss)|gradients are Nan/Inf|from .parameters. is non-finite'
      - '(?i)(Error|Exception): .{0,40}(\b(loss|gradients?|grad.norm)\b.{0,30}\b(nan|infinite|non-?finite|not finite)\b|\b(nan|non-?finite)\b.{0,25}\b(loss|gradients?)\b)'

  - id: segfault
    summary: crashed in native code
    fix: set PYTHONFAULTHANDLER=1 to see where, and look for libraries built against other versions
    fix_in_run: find where with a debugger, or in Python with PYTHONFAULTHANDLER=1 in `env`, and look for libraries built against other versions
    order: last
    exit_codes: [132, 139]
    fatal:
      - '(Fatal Python error|Signal|tasks? [\d,-]+|EXIT STRING): (Segmentation fault|Illegal instruction)|Caught signal 11 \('
      - '(^|: line \d+: +\d+ )(Segmentation fault|Illegal instruction)( +\(core dumped\)|  |$)'
      - 'failed \(exitcode: -(11|4)\)|exits with return code = -11|terminated with (signal SIGSEGV|code -11)|Exited with exit code 139'
      - 'Signal 11 \(SIGSEGV\) received|(exited on|died from) signal 11\b|KILLED BY SIGNAL: 11\b|died with <Signals.SIGSEGV|SIGSEGV, segmentation fault occurred'
      - '^(double free or corruption|free\(\): (invalid|double free)|malloc\(\): (corrupted|invalid|unaligned)|corrupted (size vs|double-linked)|munmap_chunk\(\): invalid)'
    patterns: ['is killed by signal: Segmentation fault|Unexpected segmentation fault encountered in worker']

  - id: python-exception
    summary: raised an exception
    fix: read that traceback; the other ranks' errors follow from it

  - id: early-exit
    summary: exited with code 0 while other ranks still needed it
    fix: have every rank make the same MPI calls and reach MPI_Finalize, or call MPI_Abort to end them all

  - id: rank-failed
    summary: exited with an error
    fix: read the log before this line; under torchrun, give main() the @record decorator to keep its traceback

  - id: job-failed
    summary: failed
    fix: read the log before this line
    blames: job

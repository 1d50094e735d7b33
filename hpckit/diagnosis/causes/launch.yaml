# The program did not start, or not as one job.

causes:
  - id: crlf-script
    summary: has a script with Windows line endings
    fix: convert the script with `dos2unix`
    blames: job
    explains: [env-not-loaded, bad-command, python-exception]
    fatal:
      - 'Batch script contains DOS line breaks'
      - '(\^M|\\r''?): bad interpreter|env: \W*\w[\w.]*(\\r|\^M)\W*: No such file'
      - 'syntax error near unexpected token .*\\r'
      - "can't open file '[^']*\\\\r'"
    patterns: ['\\r'': (command not found|No such file or directory)|\^M: (command not found|No such file)']

  - id: local-rank-argument
    summary: rejected the launcher's local rank argument
    fix: start it with torchrun and read LOCAL_RANK, or accept both --local-rank and --local_rank
    blames: job
    fatal:
      - 'error: unrecognized arguments:.* --local[-_]rank'
      - '(?i)(no such option|unknown command line flag|unrecognized options?):? .?-*local[-_]rank'
    patterns:
      - 'not used by the HfArgumentParser: \[.--local[-_]rank[^,]*\]'
      - '(LexerNoViableAltException|Could not consume arg|[Uu]nknown argument|Non-existent (config )?key|odd length).*--local[-_]rank'

  - id: pmi-error
    summary: could not start MPI, as Slurm and the MPI library share no PMI
    fix: give srun an --mpi= from `srun --mpi=list` that the library supports, or start it with the library's mpirun
    fix_in_run: use `--launcher mpiexec`, or `--set srun.mpi=pmix` for Open MPI and `--set srun.mpi=pmi2` for MPICH
    blames: job
    explains: [segfault]
    fatal:
      - 'OMPI was not built with SLURM.s PMI support|appears to have been direct launched using'
      - "srun: error: .*(Couldn't find the specified plugin name for mpi/|[Ii]nvalid MPI type|[Cc]annot (create (mpi )?context|find mpi plugin) for mpi)"
      - 'Runtime environment uses unsupported PMI version|launcher not compatible with PMI'
      - 'It looks like (pmix_init|MPI runtime init) failed|PMIx_Init failed for the following reason'
    patterns:
      - 'OPAL ERROR: .* in file (pmix|ext)\w*_client\.c|can not load PMIx library'
      - '\bPMI(2|x|X)?_(Init|Job_GetId|KVS_\w+|Get_\w+)\b.*(failed|returned -?\d)|MPIR_pmi_init\('
      - '\[unset\]: write_line error|PMIU_write error|PMI server not found|Unable to (connect to|find) .*PMI server'
      - 'mpi/pmi2: (failed|invalid|value not properly|no value|request not)|(?i:error): +mpi/pmix\w*: ([^_]|_[^e])|mpi/pmix\w*: ERROR' # _errhandler only reports a dead rank
    hints: ['PMIX ERROR: |\*\*\* on a NULL communicator|PMII_singinit']

  - id: mpi-launcher-mismatch
    summary: ran as separate processes that each are rank 0 of 1
    fix: start it with the MPI library's own mpiexec or the right `srun --mpi=`, and build mpi4py against that library
    explains: [port-in-use, gpu-oom, host-oom, duplicate-gpu, rendezvous-timeout, python-exception, time-limit]
    blames: job
    fatal: ['\d+ singletons will be started', 'suspicious MPI execution environment']

  - id: env-not-loaded
    summary: does not have the environment that it needs
    fix: load the module or activate the environment in the script (source conda.sh first), and stop on errors with `set -e`
    fix_in_run: activate the environment or load the module in `setup`, or install what is missing there
    explains: [bad-command]
    fatal:
      - 'python[\d.]*: (No module named|Error while finding module specification)'
      - '\b(python[\d.]*|torchrun|accelerate|deepspeed|horovodrun|mpirun|mpiexec): (command )?not found'
      - '(execve\(\): |env: \W?)(python[\d.]*|torchrun|accelerate|deepspeed|horovodrun|mpirun|mpiexec)\W?: No such file'
    patterns:
      - '^(ModuleNotFoundError|ImportError): No module named'
      - 'error while loading shared libraries'
      - '(ImportError|OSError): .*(cannot open shared object file|version .(GLIBCXX|CXXABI)_[\d.]+. not found)'
    hints:
      - '\b(conda|mamba|micromamba|module|ml|source|activate): (command )?not found'
      - "Run 'conda init' before|not been properly configured to use 'conda activate'|Could not find conda environment|EnvironmentNameNotFound"
      - 'Lmod has detected the following error|Unable to locate a modulefile|(activate|conda\.sh): No such file'

  - id: bad-command
    summary: could not start the program
    fix: correct the command line; look for a space or a comment after a `\` that continues it
    fix_in_run: correct `command` or `workdir`; after `--`, the program and each argument are separate words
    exit_codes: [126, 127]
    fatal:
      - "python[\\d.]*: can't open file"
      - '\S: error: (unrecognized arguments|the following arguments are required|argument \S+:|ambiguous option)'
      - '^(stdbuf|nohup|timeout|nice|taskset|numactl): failed to (run command|execute) '
      - 'error: execve\(\): |execvp error on file|was unable to (find the specified executable|launch the specified application)'
      - 'sbatch: error: (Unable to open file|This does not look like a batch script)|\b(sbatch|srun): (unrecognized|invalid) option'
      - ': line \d+: (syntax error|unexpected EOF while looking)|: bad interpreter: '
      - '─ (Parsing error|Unrecognized (options|arguments)|Required options) ─|^Error: (No such option|Missing (option|argument))'
    patterns:
      - '\s--?[\w-]+(=\S*)?: (command )?not found'
      - 'Some specified arguments are not used by the HfArgumentParser'
    hints:
      - ': command not found$|sh: \d+: \S+: not found$'
      - '(: line \d+|^(/\S*/)?(ba)?sh): \S+: (No such file or directory|Permission denied|Is a directory|cannot execute)'

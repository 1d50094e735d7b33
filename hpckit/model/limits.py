"""The most that hpckit takes in, well above real use. docs/limits.md states each."""

MAX_RANKS = 1_000_000
MAX_POINTS = 100_000
MAX_SWEPT_VALUES = 2_000_000  # points times keys
MAX_VARIANTS = 10_000  # points that differ in more than their parameters, and so need scripts of their own
LARGEST_NUMBER = 10**12  # any other count, time in seconds, or memory in megabytes

DOCUMENT_BYTES = 1 << 20  # a job file, a profile or a log format
DOCUMENT_VALUES = 100_000  # aliases can make a small file expand without end
DOCUMENT_CHARACTERS = 2 << 20  # likewise
DOCUMENT_DEPTH = 20
MAX_PROFILES = 20  # in one chain of `extends`
MAX_PLACEHOLDERS = 1_000
SCANNED_CHARACTERS = 5_000_000  # the shell text before each placeholder, summed over them
FILLED_CHARACTERS = 1 << 20  # what all placeholders of a job stand for
STAGE_MAP_BYTES = 16 << 20
MAX_SOURCE_FILES = 2_000  # whose checksums a run records
MAX_SOURCE_FILE_BYTES = 1 << 20

SCRIPT_BYTES = 4 << 20  # for lint and import; sbatch's own default limit
MAX_DIRECTIVE_WORDS = 2_000
LOG_LINE_BYTES = 16 << 10
RECORDS_BYTES = 256 << 20  # one JSON or JSON Lines file of a run
MAX_RARE_NAMES = 500  # of metrics in one file that fewer than one row in a hundred has
METRICS_BYTES = 4 << 30  # the steps of one process

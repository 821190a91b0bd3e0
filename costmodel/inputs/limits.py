"""The most that an input may hold. Each limit is far above real use, and is checked before the work."""

# Files.
MAX_TEXT_BYTES = 64 * 2**20  # A file that is read whole, such as CSV or JSON.
MAX_LOG_BYTES = 16 * 2**30  # A file that is read a line at a time.
MAX_LINE_LENGTH = 2**20  # Characters kept of one line of a log.
MAX_CSV_CELLS = 10_000_000
MAX_YAML_BYTES = 16 * 2**20
MAX_IMPORT_BYTES = 4 * 2**20  # A topology dump, or one of ASTRA-sim's inputs.
MAX_YAML_VALUES = 1_500_000  # With aliases written out. A traffic matrix for 1,024 ranks fits.
MAX_NESTING = 50  # Lists and mappings inside one another.
MAX_NUMBER_LENGTH = 100  # Characters in one number.
MAX_MEASUREMENTS = 1_000_000  # Rows of timings in one file.
MAX_TRACE_FILE_BYTES = 256 * 2**20  # One rank's file of a Chakra trace, unpacked.
MAX_TRACE_RANKS = 65_536
MAX_TRACE_NODES = 4_000_000  # In all its files that differ.
MAX_TRACE_OPERATIONS = 2_000  # Its distinct collectives, sends and rooflines.

# Machines and studies.
MAX_EXPRESSION_PARTS = 200  # Numbers, names and signs in one expression.
MAX_DEFINITION_DEPTH = 150  # Operators from a setting down to the numbers it rests on, through all names.
MAX_EXTENDS = 16  # Machine files in one chain of `extends`.
MAX_LEVELS = 16
MAX_AXES = 30
MAX_AXIS_VALUES = 10_000_000
MAX_STRUCTURES = 100_000  # Distinct schedules that one study compiles.
MAX_TABLE_ROWS = 50_000_000  # Held in memory at once. Streamed and reduced sweeps may go on to MAX_POINTS.
MAX_TABLE_CELLS = 10**9  # Its rows times its columns.
MAX_DRAWN_RANGES = 1000
MAX_DRAWN_VALUES = 300_000_000  # Sobol samples, times the ranges that they are drawn from.
MAX_POINTS = 10**13
MAX_EVALUATED_POINTS = 2**30  # In one call of `Model.evaluate`.

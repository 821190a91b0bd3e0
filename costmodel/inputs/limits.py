"""The most that an input may hold. Each limit is far above real use, and is checked before the work."""

# Files.
MAX_TEXT_BYTES = 64 * 2**20  # A file that is read whole, such as CSV or JSON.
MAX_LOG_BYTES = 16 * 2**30  # A file that is read a line at a time.
MAX_LINE_LENGTH = 2**20  # Characters kept of one line of a log.
MAX_CSV_CELLS = 10_000_000
MAX_YAML_BYTES = 16 * 2**20
MAX_YAML_VALUES = 1_500_000  # With aliases written out. A traffic matrix for 1,024 ranks fits.
MAX_NESTING = 50  # Lists and mappings inside one another.
MAX_NUMBER_LENGTH = 100  # Characters in one number.
MAX_MEASUREMENTS = 1_000_000  # Rows of timings in one file.

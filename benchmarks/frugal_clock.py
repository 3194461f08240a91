"""The clock of the frugal benchmarks."""

import time

from gmcjax.parallel import core_count

# On one core CPU time is the same measure as wall time, and other programs disturb it less.
clock = time.process_time if core_count() == 1 else time.perf_counter

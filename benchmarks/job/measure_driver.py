"""Run an avflow command, and print the cost of the driver without its child processes."""

import resource
import sys

from avflow.cli import run_command

exit_code = run_command(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_SELF)
print(f"{usage.ru_utime + usage.ru_stime:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")
sys.exit(exit_code)

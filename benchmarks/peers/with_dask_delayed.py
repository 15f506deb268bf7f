"""DIRECTORY: the job with a Dask task for each call."""

import sys
from pathlib import Path

from dask import delayed

read = delayed(lambda file: int(file.read_text()))
double, add_three = delayed(lambda value: 2 * value), delayed(lambda value: value + 3)
print(
    delayed(sum)([add_three(double(read(file))) for file in Path(sys.argv[1]).iterdir()]).compute()
)

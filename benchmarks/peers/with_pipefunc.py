"""DIRECTORY CACHE STORAGE: the job in pipefunc, serial. A second run resumes."""

import sys
from pathlib import Path

from pipefunc import Pipeline, pipefunc


@pipefunc("number", mapspec="file[i] -> number[i]")
def read(file: str) -> int:
    return int(Path(file).read_text())


@pipefunc("doubled", mapspec="number[i] -> doubled[i]")
def double(number: int) -> int:
    return 2 * number


@pipefunc("added", mapspec="doubled[i] -> added[i]")
def add_three(doubled: int) -> int:
    return doubled + 3


@pipefunc("total")
def total(added) -> int:
    return sum(added)


files = sorted(map(str, Path(sys.argv[1]).iterdir()))
pipeline = Pipeline([read, double, add_three, total])
options = {"run_folder": sys.argv[2], "parallel": False, "resume": True, "show_progress": False}
print(pipeline.map({"file": files}, storage=sys.argv[3], **options)["total"].output)

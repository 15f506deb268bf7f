"""`benchmark_enhancement` as a loop over the same functions. Usage: CORPUS [NODE...]"""

import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pandas as pd

from avflow import open_audio
from avflow_plugins import benchmark, metrics, neural

corpus = Path(sys.argv[1])
systems = {"unprocessed": benchmark.unprocessed, "avflow": neural.stored}
for name in sys.argv[2:]:
    plugin_name, _, function_name = name.partition(".")
    systems[name] = getattr(import_module(f"avflow_plugins.{plugin_name}"), function_name)

scores = defaultdict(list)
for path in sorted(corpus.glob("noisy_testset_wav/*.wav")):
    mixture = open_audio(path)
    reference = open_audio(corpus / "clean_testset_wav" / path.name)
    for name, enhance in systems.items():
        scores[name].append(metrics.enhancement(enhance(mixture), reference, mixture))
means = {name: pd.DataFrame(rows).mean() for name, rows in scores.items()}
print(pd.DataFrame(means).T.to_csv(index_label="system"))

"""PACKAGE RECORDINGS.npz: print the CPU seconds that gammatone or logmmse takes for them."""

import sys
import time

import numpy as np

if sys.argv[1] == "gammatone":
    from gammatone.gtgram import gtgram

    def process(samples):
        return np.cbrt(gtgram(samples, 16000, 0.01, 0.01, 32, 50, 7500))
else:
    from logmmse import logmmse

    def process(samples):
        return logmmse(samples, 16000)


recordings, times = list(np.load(sys.argv[2]).values()), []
for _ in range(3):
    start = time.process_time()
    list(map(process, recordings))
    times.append(time.process_time() - start)
print(min(times))

"""VIDEO...: print FaceMesh's CPU seconds for a frame, without decoding or loading."""

import sys
import time

import av
from mediapipe.python.solutions.face_mesh import FaceMesh

seconds = count = 0
with FaceMesh() as mesh:
    for number, path in enumerate([sys.argv[1], *sys.argv[1:]]):
        frames = [frame.to_ndarray(format="rgb24") for frame in av.open(path).decode(video=0)]
        start = time.process_time()
        for frame in frames:
            mesh.process(frame)
        if number:
            seconds, count = seconds + time.process_time() - start, count + len(frames)
print(seconds / count)

"""MANIFEST DIRECTORY: write FaceMesh's points for each video, and a manifest that names them.

Each array is (frames, 468, 3) at 25 frames a second, as fractions of the frame's longer side. It is
NaN where no face was found.
"""

import csv
import sys
from pathlib import Path

import av
import numpy as np
from mediapipe.python.solutions.face_mesh import FaceMesh

manifest, directory = (Path(argument).resolve() for argument in sys.argv[1:])
directory.mkdir(parents=True, exist_ok=True)
rows = list(csv.DictReader(manifest.read_text().splitlines()))
for row in rows:
    row["video"], row["mesh"] = manifest.parent / row["video"], f"{row['id']}.npy"
    times, meshes = [], []
    with FaceMesh() as face_mesh, av.open(str(row["video"])) as container:
        origin = container.start_time / av.time_base
        for frame in container.decode(video=0):
            detections = face_mesh.process(frame.to_ndarray(format="rgb24")).multi_face_landmarks
            points = [(p.x, p.y, p.z) for p in detections[0].landmark] if detections else np.nan
            size = np.array([frame.width, frame.height, frame.width])
            meshes.append(np.broadcast_to(points * size / size.max(), (468, 3)))
            times.append(frame.time - origin)
    position = np.interp(np.arange(0, times[-1], 1 / 25), times, np.arange(len(times)))
    previous_index, fraction = position.astype(int), (position % 1)[:, None, None]
    mesh = np.array([*meshes, meshes[-1]], np.float32)
    np.save(
        directory / row["mesh"],
        mesh[previous_index] * (1 - fraction) + mesh[previous_index + 1] * fraction,
    )
with (directory / "manifest.csv").open("w", newline="") as file:
    writer = csv.DictWriter(file, rows[0])
    writer.writeheader()
    writer.writerows(rows)

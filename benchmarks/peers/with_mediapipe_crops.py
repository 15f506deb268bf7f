"""MANIFEST DIRECTORY JOBS: mouth videos and WAVs with face detection in every frame."""

import csv
import sys
import wave
from multiprocessing import Pool
from pathlib import Path

import av
import cv2
import numpy as np
from mediapipe.python.solutions.face_detection import FaceDetection

REFERENCE = np.array([[102.1, 94.3], [156.4, 93.6], [129.0, 135.9], [129.3, 157.8]], np.float32)
manifest, directory, jobs = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])


def decode_frames(path):
    """Yield the frames at 25 frames a second."""
    with av.open(str(path)) as container:
        count, first = 0, None
        for frame in container.decode(video=0):
            first = frame.time if first is None else first
            while count <= (frame.time - first) * 25 + 0.25:
                count += 1
                yield frame


def prepare(row):
    path, images, points = manifest.parent / row["video"], [], {}
    # The model for faces at any distance.
    with FaceDetection(model_selection=1) as detector:
        for n, frame in enumerate(decode_frames(path)):
            images.append(image := frame.to_ndarray(format="rgb24"))
            if detections := detector.process(image).detections:
                keypoints = detections[0].location_data.relative_keypoints[:4]
                points[n] = [
                    side for p in keypoints for side in (p.x * frame.width, p.y * frame.height)
                ]
    if not points:
        return
    detected_points = np.array(list(points.values())).T
    track = np.array(
        [np.interp(range(len(images)), list(points), one) for one in detected_points]
    ).T
    with av.open(str(directory / f"{row['id']}.mp4"), "w") as container:
        options = {"crf": "18", "preset": "superfast", "threads": "1"}
        stream = container.add_stream("libx264", 25, options, width=96, height=96)
        for n, image in enumerate(images):
            smooth = track[max(0, n - 6) : n + 7].mean(axis=0).reshape(4, 2).astype(np.float32)
            transform = cv2.estimateAffinePartial2D(smooth, REFERENCE, method=cv2.LMEDS)[0]
            transform[:, 2] += 48 - transform @ [*track[n, 6:], 1]
            crop = cv2.cvtColor(cv2.warpAffine(image, transform, (96, 96)), cv2.COLOR_RGB2GRAY)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(crop, format="gray")))
        container.mux(stream.encode(None))
    with (
        av.open(str(path)) as container,
        wave.open(str(directory / f"{row['id']}.wav"), "wb") as file,
    ):
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        resampler = av.AudioResampler("s16", "mono", 16000)
        for frame in (*container.decode(audio=0), None):
            for block in resampler.resample(frame):
                file.writeframes(block.to_ndarray().tobytes())


if __name__ == "__main__":
    with Pool(jobs) as pool:
        pool.map(prepare, list(csv.DictReader(manifest.read_text().splitlines())), 1)

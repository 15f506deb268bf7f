"""daft|ray MANIFEST DIRECTORY SIZE: the functions of the graph `prepare`, in another engine.

Each engine runs one stateful function on two processes, so no frames pass between stages.
"""

import csv
import sys
from pathlib import Path

engine, manifest, directory, size = (
    sys.argv[1],
    Path(sys.argv[2]),
    Path(sys.argv[3]),
    int(sys.argv[4]),
)
rows = list(csv.DictReader(manifest.read_text().splitlines()))


class Prepare:
    def __init__(self):
        import avflow

        self.selector = avflow.load_model(avflow.GENERAL_MODEL).fitted["selector"][()]

    def clips(self, name: str, video: str) -> int:
        import avflow
        from avflow_plugins import lips, prepare, sync

        faces = lips.faces(avflow.open_video(video), keep_regions=True)
        blocks = sync.clips(avflow.open_audio(video), faces, sync.motion(faces), self.selector)
        kept = [block for block in blocks if not block.dropped]
        for n, block in enumerate(kept):
            offset = float(block.columns["offset"])
            inputs = (Path(video), block.start, offset, block.value, faces.regions, block.start)
            for file in (
                prepare.mouth(*inputs, size=size),
                prepare.sound(avflow.open_audio(video, block.start, block.end), block.value),
            ):
                (directory / f"{name}-{n}{file.suffix}").write_bytes(file.content)
        return len(kept)

    def __call__(self, row):
        return {"id": row["id"], "clips": self.clips(row["id"], row["video"])}


if __name__ == "__main__" and engine == "ray":
    import ray

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    pool = ray.data.ActorPoolStrategy(size=2)
    data = ray.data.from_items(rows, override_num_blocks=24).map(Prepare, compute=pool)
    print(sum(row["clips"] for row in data.iter_rows()))
elif __name__ == "__main__":
    import daft

    @daft.cls(max_concurrency=2, use_process=True)
    class InDaft:
        def __init__(self):
            self.preparer = Prepare()

        def __call__(self, name: str, video: str) -> int:
            return self.preparer.clips(name, video)

    frame = daft.from_pylist(rows).into_batches(len(rows) // 24)
    frame = frame.select(InDaft()(frame["id"], frame["video"]).alias("clips"))
    print(sum(frame.to_pydict()["clips"]))

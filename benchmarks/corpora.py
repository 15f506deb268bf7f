"""`prepare` beside the usual script and beside other engines, and from a slow store. Wall time."""

import asyncio
import csv
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from .harness import AVFLOW, COMPARISON_COLUMNS, CommandResult, Harness, Rows, format_comparison

COLUMNS = COMPARISON_COLUMNS
CLIP_COUNT, REQUEST_DELAY_SECONDS = 1000, 0.05


def run_prepare(
    harness: Harness, corpus: object, *options: object, cache: object = None
) -> CommandResult:
    cache = cache or harness.reset_directory("cache")
    return harness.run(
        *AVFLOW,
        "run",
        "prepare",
        "--corpus",
        corpus,
        "--cache",
        cache,
        *options,
        sample_memory=True,
    )


def measure_beside_mediapipe(harness: Harness) -> Rows:
    manifest = harness.data_directory / "footage" / "manifest.csv"
    avflow_result = run_prepare(harness, manifest, "-o", harness.reset_directory("prepared"), "-j2")
    peer_result = harness.run_peer(
        "mediapipe_crops", manifest, harness.reset_directory("theirs"), 2, environment="mediapipe"
    )
    yield format_comparison(
        "`prepare` of the footage",
        "MediaPipe in every frame",
        avflow_result.wall_seconds,
        peer_result.wall_seconds,
    )


def measure_crop_centers(harness: Harness) -> Rows:
    """The distance to FaceMesh's mouth center, in crop pixels, where it detects a face."""
    import avflow
    from avflow_plugins.neural.portraits import compute_mesh_landmarks
    from avflow_plugins.prepare.files import REFERENCE_CROP_SIDE, compute_crop_poses

    manifest, meshes = (
        harness.data_directory / "footage" / "manifest.csv",
        harness.work_directory / "meshes",
    )
    if not (meshes / "manifest.csv").exists():
        harness.run_peer("facemesh", manifest, meshes, environment="mediapipe")
    flow = avflow.load("prepare", cache=harness.work_directory / "cache")
    rows = {row["id"]: row for row in csv.DictReader(manifest.read_text().splitlines())}
    errors: dict[str, list[float]] = {"dev": [], "test": []}
    for context, piece in flow.run(manifest, ["clips"]).compute().entries("clips"):
        if context["split"] in errors:
            name = context["id"].partition("/")[0]
            side = max(avflow.open_video(manifest.parent / rows[name]["video"]).size)
            mouths = (
                compute_mesh_landmarks(np.load(meshes / f"{name}.npy"))[:, 3, :2] * side - 0.5
            ) @ [
                1,
                1j,
            ]
            centers, edges = compute_crop_poses(piece.value.values)
            first = round((piece.start - float(piece.columns["offset"])) * 25)
            frames = (first + np.arange(len(centers))).clip(0, len(mouths) - 1)
            distances = REFERENCE_CROP_SIDE * np.abs((mouths[frames] - centers) / edges)
            errors[context["split"]] += distances[np.isfinite(distances)].tolist()
    for split, split_errors in errors.items():
        near_fraction = np.mean(np.array(split_errors) <= 4)
        summary = f"{100 * near_fraction:.1f}%, median {np.median(split_errors):.1f}"
        yield (
            f"Crops within 4 pixels, {len(split_errors):,} frames of {split}",
            "FaceMesh",
            summary,
            "",
            "",
        )


def copy_clips(harness: Harness) -> Path:
    """Return a corpus of s1's 900 clips, and 100 copies under other names."""
    directory = harness.work_directory / "clips"
    if not (directory / "absolute.csv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        rows = enumerate((harness.grid_rows * 2)[:CLIP_COUNT])
        files = [
            Path(shutil.copy(row["video"], directory / f"{index}{row['video'].suffix}"))
            for index, row in rows
        ]
        for name, names in (("manifest", [file.name for file in files]), ("absolute", files)):
            lines = (f"c{index},train,{file}\n" for index, file in enumerate(names))
            (directory / f"{name}.csv").write_text("id,split,video\n" + "".join(lines))
    return directory


def measure_beside_engines(harness: Harness) -> Rows:
    """The peers keep no cache, so after a change they take as long as they do cold."""
    corpus, cache, label = (
        copy_clips(harness),
        harness.reset_directory("cache"),
        f"`prepare` of {CLIP_COUNT:,} clips",
    )
    cold = run_prepare(
        harness, corpus, "-o", harness.reset_directory("prepared"), "-j2", cache=cache
    )
    changed = run_prepare(harness, corpus, "-o", "prepared", "-j2", "--set=size=88", cache=cache)
    for peer, name in (("daft", "Daft"), ("ray", "Ray Data")):
        arguments = (peer, corpus / "absolute.csv", harness.reset_directory("theirs"), 96)
        peer_result = harness.run_peer(
            "corpus_engines", *arguments, environment="engines", sample_memory=True
        )
        assert int(peer_result.stdout.split()[-1]) == len(
            list((harness.work_directory / "prepared").rglob("*.wav"))
        )
        yield format_comparison(f"{label}, cold", name, cold.wall_seconds, peer_result.wall_seconds)
        megabytes = (
            f"{cold.total_peak_megabytes:.0f} MB",
            f"{peer_result.total_peak_megabytes:.0f} MB",
        )
        yield (
            "Its peak memory",
            name,
            *megabytes,
            f"{peer_result.total_peak_megabytes / cold.total_peak_megabytes:.2f}x",
        )
        yield format_comparison(
            "After a change to the crop", name, changed.wall_seconds, peer_result.wall_seconds
        )


def measure_remote_store(harness: Harness) -> Rows:
    """The store and its proxy run on the same cores. It needs SeaweedFS's command, `weed`."""
    import fsspec

    corpus = copy_clips(harness)
    local = run_prepare(harness, corpus, "-o", harness.reset_directory("prepared"), "-j2")
    with start_slow_store(harness) as bucket:
        fsspec.filesystem("s3").mkdir(bucket)
        fsspec.filesystem("s3").put(str(corpus), f"{bucket}/clips", recursive=True)
        remote_arguments = (f"s3://{bucket}/clips", "-o", f"s3://{bucket}/out", "-j2")
        first, unchanged = (
            run_prepare(harness, *remote_arguments, cache=f"s3://{bucket}/cache") for _ in range(2)
        )
    label = f"`prepare` of {CLIP_COUNT:,} clips, all on S3 at 50 ms"
    yield format_comparison(label, "The local disk", first.wall_seconds, local.wall_seconds)
    yield "The same, unchanged", "", str(unchanged), "", ""


@contextmanager
def start_slow_store(harness: Harness) -> Iterator[str]:
    """SeaweedFS on loopback, behind a proxy that delays each request."""
    ports = [_find_free_port() for _ in range(9)]
    names = [
        f"{part}.port{grpc}"
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    ]
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={harness.reset_directory('store')}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=500"]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=False)]
    os.environ.update(AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY="bench")
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL=f"http://127.0.0.1:{ports[8]}"
    )
    with (harness.work_directory / "store.log").open("w") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=harness.work_directory)
    try:
        threading.Thread(
            target=asyncio.run, args=(_run_proxy(ports[8], ports[6]),), daemon=True
        ).start()
        while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", ports[6])):
            time.sleep(0.5)
        yield "bench"
    finally:
        server.kill()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def _run_proxy(port: int, store: int) -> None:
    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if data.startswith((b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")):
                    await asyncio.sleep(REQUEST_DELAY_SECONDS)
                target.write(data)
                await target.drain()
        target.close()

    async def serve(
        client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter
    ) -> None:
        store_reader, store_writer = await asyncio.open_connection("127.0.0.1", store)
        await asyncio.gather(copy(client_reader, store_writer), copy(store_reader, client_writer))

    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


MEASUREMENTS = (
    measure_beside_mediapipe,
    measure_crop_centers,
    measure_beside_engines,
    measure_remote_store,
)

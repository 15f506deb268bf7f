"""`separate` on two visible speakers of the dev split, who each have a microphone."""

import avflow
from avflow_plugins import metrics

PANEL_FILTER = (
    "fps=25,scale=400:300:force_original_aspect_ratio=decrease,pad=400:300:-1:-1,setsar=1"
)


def test_overlapping_speakers_get_own_microphone_by_their_lips(shared, ffmpeg):
    left, right = (shared / f"data/footage/dev/{name}.mp4" for name in ("p17_1", "p20_1"))
    # The first channel is the microphone of the person on the right.
    filters = (
        f"[0:v]{PANEL_FILTER}[l];[1:v]{PANEL_FILTER}[r];[l][r]hstack[v];"
        "[0:a]aformat=r=44100:cl=mono[a0];[1:a]aformat=r=44100:cl=mono[a1];"
        "[a0][a1]amerge,pan=stereo|c0=0.2*c0+0.7*c1|c1=0.7*c0+0.2*c1[a]"
    )
    outputs = ["-map", "[v]", "-map", "[a]", "-t", 6, "-c:v", "mjpeg", "-q:v", 3, "-c:a", "flac"]
    ffmpeg("-i", left, "-i", right, "-filter_complex", filters, *outputs, "in.mkv")

    (result,) = avflow.separate("in.mkv", "out", jobs=1)

    assert sorted(path.stem for path in result.output.glob("*.jpg")) == ["person1", "person2"]
    assert set(result.labels.spoken) == {"person1", "person2"}
    for name, clip in (("person1", left), ("person2", right)):
        reference = avflow.open_audio(clip, 0, 6)
        estimate = avflow.open_audio(result.output / f"{name}.wav").resample_like(reference)
        assert metrics.si_sdr(estimate, reference) > 18

"""IN OUT: denoise a file's audio with RNNoise, and copy its video."""

import sys

import av
import numpy as np
from pyrnnoise import RNNoise

with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as output:
    video_stream = output.add_stream_from_template(source.streams.video[0])
    audio_stream = output.add_stream("flac", rate=48000, layout="mono")
    resampler, blocks = av.AudioResampler("s16", "mono", 48000), []
    for packet in source.demux():
        if packet.stream.type == "audio":
            blocks += [
                p.to_ndarray() for frame in packet.decode() for p in resampler.resample(frame)
            ]
        elif packet.size:
            packet.stream = video_stream
            output.mux(packet)
    enhanced = np.hstack(
        [part for _, part in RNNoise(48000).denoise_chunk(np.hstack(blocks), True)]
    )
    frame = av.AudioFrame.from_ndarray(enhanced, format="s16", layout="mono")
    frame.sample_rate, frame.pts = 48000, 0
    output.mux([*audio_stream.encode(frame), *audio_stream.encode(None)])

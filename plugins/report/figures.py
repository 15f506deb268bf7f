"""Figures of one utterance. Each shows at most eight seconds."""

from typing import Any

import numpy as np

from avflow import (
    Array,
    Audio,
    Explanation,
    Features,
    Fragments,
    Labels,
    Picture,
    Pitches,
    Stft,
    Video,
    node,
)

from .rendering import render_figure

MAX_DURATION_SECONDS = 8.0
DYNAMIC_RANGE_DB = 70
TIMELINE_CROP_COUNT = 16
TIMELINE_PADDING_SECONDS = 0.15
TIME_FREQUENCY_STYLE = {"aspect": "auto", "origin": "lower"}


@node
def spectrograms(clean: Audio, noisy: Audio, enhanced: Audio) -> Picture:
    """Plot the three spectrograms side by side, on one scale of 70 dB."""
    panels = []
    for title, audio in (("clean", clean), ("noisy", noisy), ("enhanced", enhanced)):
        excerpt = audio.slice(audio.start, audio.start + MAX_DURATION_SECONDS).resample(16000)
        magnitudes = np.abs(Stft(512, 128).forward(excerpt.samples))
        panels.append((title, excerpt, 20 * np.log10(magnitudes + 1e-9).T))
    _, _, clean_db = panels[0]
    limits = {"vmin": clean_db.max() - DYNAMIC_RANGE_DB, "vmax": clean_db.max()}

    def draw(figure: Any) -> None:
        plots = figure.subplots(1, 3, sharey=True)
        for plot, (title, excerpt, decibels) in zip(plots, panels, strict=True):
            extent = (excerpt.start, excerpt.end, 0, 8)
            plot.imshow(decibels, "magma", extent=extent, **limits, **TIME_FREQUENCY_STYLE)
            plot.set(title=title, xlabel="seconds")
        plots[0].set_ylabel("kHz")

    return render_figure(10, 2.2, draw)


@node
def timeline(mouth: Video, reference: Labels, estimate: Labels) -> Picture:
    """Plot mouth crops above the reference and decoded labels, for the segment with speech."""
    silences = reference.silences | estimate.silences
    speech = [
        segment
        for segment in (*reference, *estimate)
        if segment.label not in silences and segment.end
    ]
    speech_start = min((segment.start for segment in speech), default=0)
    speech_end = max((segment.end for segment in speech), default=np.inf)
    start = max(mouth.start, speech_start - TIMELINE_PADDING_SECONDS)
    end = min(mouth.end, start + MAX_DURATION_SECONDS, speech_end + TIMELINE_PADDING_SECONDS)
    times = start + (np.arange(TIMELINE_CROP_COUNT) + 0.5) / TIMELINE_CROP_COUNT * (end - start)
    frame_indices = ((times - mouth.start) * mouth.rate).astype(int).clip(0, len(mouth) - 1)
    crop_strip = np.hstack(list(mouth.frames[frame_indices]))
    names = sorted({segment.label for segment in speech})

    def draw(figure: Any) -> None:
        from matplotlib import colormaps

        crop_plot, plot = figure.subplots(2, sharex=True, height_ratios=(0.55, 0.8))
        crop_plot.imshow(crop_strip, "gray", aspect="auto", extent=(start, end, 0, 1))
        crop_plot.set_axis_off()
        for row, labels in enumerate((estimate, reference)):
            for label, left, right in labels.slice(start, end):
                color: Any = "#eeeeee"
                if label not in silences:
                    color = colormaps["Set3"](names.index(label) % 12)
                plot.barh(row, right - left, 0.9, left, color=color, edgecolor="white")
                plot.text((left + right) / 2, row, label, ha="center", va="center", size=8)
        plot.set_yticks((0, 1), ("decoded", "true"))
        plot.set(xlim=(start, end), xlabel="seconds")

    return render_figure(10, 1.7, draw)


@node
def fragments(
    ratemap: Features,
    pitches: Pitches,
    tracks: Features,
    fragments: Fragments,
    explanation: Explanation,
) -> Picture:
    """Plot one mixture's ratemap, pitch tracks, fragments, and the decoder's target mask."""
    # An unvoiced frame's index is one past the candidates, and selects the column of NaN.
    candidates_hz = np.pad(pitches.hertz.values, ((0, 0), (0, 1)), constant_values=np.nan)
    tracks_hz = np.take_along_axis(candidates_hz, tracks.values, 1)
    fragment_numbers = fragments.numbers.values
    # The multiplier gives consecutive fragments dissimilar colors.
    fragment_colors = np.where(fragment_numbers, fragment_numbers * 7 % 20, np.nan)
    transcript = " ".join(explanation.labels.spoken)

    def draw_cells(plot: Any, values: Array, colormap: str, title: str) -> None:
        extent = (ratemap.start, ratemap.end, 0, values.shape[1])
        plot.imshow(
            values.T, colormap, extent=extent, interpolation="nearest", **TIME_FREQUENCY_STYLE
        )
        plot.set(title=title, ylabel="channel")

    def draw(figure: Any) -> None:
        ratemap_plot, pitch_plot, fragment_plot, mask_plot = figure.subplots(4, sharex=True)
        draw_cells(ratemap_plot, ratemap.values, "magma", "ratemap of the mixture")
        for candidate_hz, strength in zip(candidates_hz.T, pitches.strength.values.T, strict=False):
            pitch_plot.scatter(ratemap.times, candidate_hz, 12 * strength, "0.7")
        pitch_plot.plot(ratemap.times, tracks_hz, ".", markersize=3)
        pitch_plot.set(title="pitch candidates and the two tracks", ylabel="Hz", ylim=(55, 300))
        draw_cells(fragment_plot, fragment_colors, "tab20", "fragments")
        draw_cells(mask_plot, explanation.mask.values, "Greys", f"the target's mask: {transcript}")
        end = min(ratemap.end, ratemap.start + MAX_DURATION_SECONDS)
        mask_plot.set(xlabel="seconds", xlim=(ratemap.start, end))

    return render_figure(10, 6.4, draw)

"""The page of `separate` in Chromium, and the transcripts that it reads."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import avflow
from avflow import Labels, Segment, UsageError
from avflow.demo.examples import create_example
from avflow.export.speaker_page import read_transcript
from avflow.media.mixing import write_float_wav

pytestmark = pytest.mark.xdist_group("speaker_page")

SAMPLE_RATE = 16000
CHROMIUM_OPTIONS = ["--disable-gpu", "--disable-quic", "--mute-audio"]
SUBTITLES = """1
00:00:00,500 --> 00:00:02,000
Fish & chips, if 1 < 2

2
00:00:03,250 --> 00:00:05,000
<i>Second</i>
speaker
"""
PLAYING_INDICES = """() => [...document.querySelectorAll("audio")]
    .flatMap((player, index) => (player.paused ? [] : [index]))"""


@pytest.fixture(scope="module")
def browser():
    playwright_api = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium")
    if not executable:
        pytest.skip("chromium is not installed")
    with playwright_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_OPTIONS)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The result for two speakers, who take one turn each and have a channel each."""
    directory = tmp_path_factory.mktemp("page")
    channels = np.kron(np.eye(2), create_example(0)["audio"].samples)
    write_float_wav(directory / "talk.wav", iter([channels]), SAMPLE_RATE, 2)
    (directory / "talk.srt").write_text(SUBTITLES)
    (processed,) = avflow.separate(
        directory / "talk.wav", directory / "out", speaker_names=["Ann #1", "Zoë 50%"], jobs=1
    )
    return processed


@pytest.fixture
def page(browser, result):
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(Path(result.output, "report.html").as_uri())
    yield page
    page.close()
    assert errors == []


def wait_for_playback_start(page, track_index):
    """Return the time from which the track's player has played, once it has advanced."""
    player = f"document.querySelectorAll('audio')[{track_index}]"
    page.wait_for_function(f"{player}.played.length > 0")
    return page.evaluate(f"{player}.played.start(0)")


def test_browser_draws_waveforms_where_each_speaker_speaks(page):
    assert page.locator(".track h2").all_inner_texts()[1].startswith("Zoë 50% speaks for")
    filled_halves = page.locator(".waveform polygon").evaluate_all(
        """(polygons) => polygons.map((polygon) => [0, 600].map((start) =>
            [...Array(600).keys()].some((x) =>
                polygon.isPointInFill(new DOMPoint(start + x, 30)))))"""
    )

    assert filled_halves == [[True, False], [False, True], [False, False]]


def test_browser_plays_from_clicked_turn(page, result):
    expected_start = next(turn.start for turn in result.labels if turn.label == "Zoë 50%")
    page.evaluate("document.querySelectorAll('audio').forEach((player) => (player.loop = true))")

    page.locator(".track").nth(1).locator(".turns button").first.click()

    assert wait_for_playback_start(page, 1) == pytest.approx(expected_start, abs=0.01)
    assert page.evaluate(PLAYING_INDICES) == [1]


def test_browser_plays_from_clicked_waveform_position(page):
    waveform = page.locator(".waveform").first

    waveform.click(position={"x": waveform.bounding_box()["width"] / 4, "y": 5})

    assert wait_for_playback_start(page, 0) == pytest.approx(5.2 / 4, abs=0.02)


def test_browser_plays_clicked_cue_and_pauses_other_track(page):
    cues = page.locator("#transcript button span")
    assert cues.all_inner_texts() == ["Fish & chips, if 1 < 2", "Second speaker"]
    page.evaluate("document.querySelectorAll('audio').forEach((player) => (player.loop = true))")
    cues.first.click()
    assert wait_for_playback_start(page, 0) == pytest.approx(0.5, abs=0.01)

    cues.last.click()

    page.locator("#transcript button[aria-current=true]", has_text="Second").wait_for()
    page.wait_for_function(f"({PLAYING_INDICES})().join() === '1'")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.srt", "1\r\n00:01:01,500 --> 01:00:00,000\r\nAnn: R&D\r\nis on\r\n\r\n"),
        ("a.vtt", "WEBVTT\n\nNOTE x\n\n01:01.500 --> 01:00:00.000 line:0\n<v Ann>R&amp;D is on"),
        ("a.vtt", "WEBVTT\n\n01:01.500 --> 01:00:00.000\n<v Ann>Ann: R&amp;D\nis on\n"),
        ("a.json", '{"segments": [{"text": "Ann: R&D is on", "start": 61.5, "end": 3600}]}'),
    ],
)
def test_read_transcript_returns_plain_text_and_times(write, name, text):
    assert read_transcript(write(name, text)) == Labels([Segment("Ann: R&D is on", 61.5, 3600)])


@pytest.mark.parametrize(("name", "text"), [("a.srt", "words"), ("a.json", "[1]"), ("a.json", "{")])
def test_read_transcript_rejects_file_without_cues(write, name, text):
    with pytest.raises(UsageError, match=f"{name}: expected"):
        read_transcript(write(name, text))

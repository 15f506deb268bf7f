"""DNSMOS, which predicts listeners' mean opinion scores without a reference."""

from importlib.resources import files
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from avflow import Audio, node, per_process

from ..common.onnx import open_session

SAMPLE_RATE = 16000


class OpinionScores(TypedDict):
    dnsmos_ovrl: float
    dnsmos_sig: float
    dnsmos_bak: float
    dnsmos_p808: float


@node(stage="metric", better="higher", requires="avflow[dnsmos]")
def dnsmos(estimate: Audio) -> OpinionScores:
    """DNSMOS P.835's overall, speech and background quality, and DNSMOS P.808, from 1 to 5."""
    samples = estimate.resample(SAMPLE_RATE).samples
    if not len(samples) or not np.isfinite(samples).all():
        raise ValueError("'estimate' must have samples, and all of them must be finite")
    # The library rejects samples above full scale.
    samples = samples / max(1.0, float(np.abs(samples).max()))
    scores = _load_predictor()(samples, SAMPLE_RATE, is_personalized_MOS=False)
    return OpinionScores(
        dnsmos_ovrl=float(scores["ovrl_mos"]),
        dnsmos_sig=float(scores["sig_mos"]),
        dnsmos_bak=float(scores["bak_mos"]),
        dnsmos_p808=float(scores["p808_mos"]),
    )


@per_process
def _load_predictor() -> Any:
    from speechmos.dnsmos import DNSMOS

    directory = Path(str(files("speechmos") / "dnsmos_models"))
    p835_path, p808_path = directory / "sig_bak_ovr.onnx", directory / "model_v8.onnx"
    predictor = DNSMOS(p835_path, p808_path)
    # The library's sessions would use every core, in every worker.
    predictor.onnx_sess = open_session(p835_path)
    predictor.p808_onnx_sess = open_session(p808_path)
    return predictor

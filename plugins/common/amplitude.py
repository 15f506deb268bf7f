"""The gain of Ephraim and Malah's log-spectral amplitude estimator (log-MMSE)."""

from typing import Any

import numpy as np

from .compiled import compiled

# Both limits are power ratios: -25 dB and 16 dB.
MIN_PRIOR_SNR = 10**-2.5
MAX_POSTERIOR_SNR = 40.0


@compiled("vectorize")
def compute_log_mmse_gain(prior_snr: Any, posterior_snr: Any) -> Any:
    """Return exp(E[log amplitude]) divided by the observed amplitude, element-wise.

    Args:
        prior_snr: The speech variance divided by the noise variance.
        posterior_snr: The observed power divided by the noise variance.
    """
    wiener_gain = prior_snr / (1 + prior_snr)
    v = min(max(wiener_gain * posterior_snr, 1e-12), 30.0)
    # The exponential integral E1(v), to 2e-7: Abramowitz and Stegun, formulas 5.1.53 and 5.1.56.
    if v <= 1:
        series = 0.05519968 + v * (-0.00976004 + v * 0.00107857)
        integral = -0.57721566 + v * (0.99999193 + v * (-0.24991055 + v * series)) - np.log(v)
    else:
        numerator = 8.6347608925 + v * (18.0590169730 + v * (8.5733287401 + v))
        numerator = 0.2677737343 + v * numerator
        denominator = 21.0996530827 + v * (25.6329561486 + v * (9.5733223454 + v))
        denominator = 3.9584969228 + v * denominator
        integral = np.exp(-v) * numerator / (v * denominator)
    return wiener_gain * np.exp(0.5 * integral)

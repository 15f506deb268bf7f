"""Lip and face trackers.

All follow a face with `template_tracker.py`, and differ in how they correct its drift. `track` uses
the Haar cascade's boxes (`cascade_track.py`), which takes half the time and gives the crop that
stored recognizers were fitted on. `faces` and `yunet` use landmarks (`landmark_track.py`), which
also work on side views.
"""

from .multi_face import faces, yunet
from .single_face import track

__all__ = ["faces", "track", "yunet"]

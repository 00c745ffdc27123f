"""The reference data beside the checkout, which tests read in place."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"

needs_reference_data = pytest.mark.skipif(not DATA.is_dir(), reason="the reference data (../shared/data) is absent")

"""Fixtures that any test may ask for."""

import harness
import pytest


@pytest.fixture(params=harness.DEVICES)
def each_device(request, monkeypatch):
    """Runs a test once for each chip: whatever it compiles is for that one."""
    monkeypatch.setattr(harness, "device_flags", [f"--iree-amdaie-target-device={request.param}"])
    return request.param

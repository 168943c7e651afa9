"""Builds a library that NVIDIA's real binding takes for the driver's."""

import shutil
import subprocess
from pathlib import Path

import pytest


def build_fake_nvml(folder, *flags):
    if not shutil.which("gcc"):
        pytest.skip("not installed: gcc")
    library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_name("fake_nvml.c")
    subprocess.run(["gcc", "-shared", "-fPIC", *flags, "-o", library, source], check=True)
    return library

"""NVIDIA's real binding, on a library that stands in for the driver's."""

import ctypes
import os
import sys

import pytest
from agent.rig import Rig, push

from interlock_agent.linux import errand, nvml
from support.nvml import build_fake_nvml
from support.server import eventually

IDLE, POWER_CAP, SLOWDOWN, SOFTWARE_HEAT, HARDWARE_HEAT, POWER_BRAKE = 1, 4, 8, 0x20, 0x40, 0x80
GPU_IS_LOST = 15


@pytest.fixture
def rig(sysfs, monkeypatch):
    monkeypatch.setattr(nvml, "_READ_EVERY_S", 0)
    rig = Rig(sysfs.add("mlx5_0"), gpus=nvml.Gpus())
    rig.push(push())
    return rig


@pytest.fixture
def driver(tmp_path, monkeypatch, request):
    path = build_fake_nvml(tmp_path, *getattr(request, "param", ()))
    monkeypatch.setattr(nvml, "_LIBRARY", str(path))
    monkeypatch.setenv("FAKE_NVML", str(tmp_path / "gpus"))
    monkeypatch.setattr("pynvml.nvmlLib", library := ctypes.CDLL(path))
    monkeypatch.setattr("pynvml._nvmlGetFunctionPointer_cache", {})
    return library


@pytest.mark.parametrize("driver", [[], ["-DOLD"]], indirect=True)
def test_heat_and_nothing_else_is_a_symptom(rig, driver, tmp_path, monkeypatch):
    monkeypatch.setattr("interlock_agent.linux.host._WAIT_FOR_ERRANDS_S", 30)

    def symptoms(*gpus):
        lines = (
            f"{status} {reasons:x} {celsius} {mhz}\n" for status, reasons, celsius, mhz in gpus
        )
        (tmp_path / "gpus").write_text("".join(lines))
        return {device: evidence for (_, device), evidence in rig.symptoms().items()}

    assert rig.symptoms() == symptoms() == {}
    well = [(0, reasons, 60, 1000) for reasons in (0, IDLE, POWER_CAP, SLOWDOWN | POWER_BRAKE)]
    hot = symptoms(*well, (0, SLOWDOWN | HARDWARE_HEAT, 93, 345), (0, SOFTWARE_HEAT, 87, 0))
    assert hot == {
        "GPU 4": "hardware thermal slowdown at 93 C, with the SM clock at 345 of 1980 MHz",
        "GPU 5": "software thermal slowdown at 87 C",
    }
    assert symptoms(*well, (GPU_IS_LOST, 0, 0, 0), (0, SOFTWARE_HEAT, 89, 900)) == hot
    (tmp_path / "gpus").unlink()
    assert len(rig.symptoms()) == 2
    assert symptoms(*well, *well[:2]) == {}
    assert ctypes.c_int.in_dll(driver, "clients").value == 0


def test_a_call_that_hangs_delays_only_the_first_condition(rig, driver, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "gpus")
    assert not rig.report().HasField("condition")
    monkeypatch.setattr(errand, "PATIENCE_S", 0)
    assert rig.symptoms() == {}
    monkeypatch.setattr(nvml, "_READ_EVERY_S", 1000)
    (tmp_path / "gpus").write_text("0 40 95 345\n")
    assert list(eventually(rig.symptoms)) == [("gpu_throttled", "GPU 0")]


def test_the_command_finds_the_library_by_its_name(fake_server, start_agent, tmp_path):
    library, server = build_fake_nvml(tmp_path), fake_server(push())
    (tmp_path / "gpus").write_text("0 40 95 345\n")
    env = {"LD_LIBRARY_PATH": str(library.parent), "FAKE_NVML": str(tmp_path / "gpus")}
    agent = start_agent(server.address, env=env)
    eventually(lambda: "GPU 0: gpu_throttled: hardware thermal slowdown at 95 C" in agent.log())


def test_without_the_library_the_binding_is_not_even_imported(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(nvml, "_LIBRARY", str(tmp_path / "none.so"))
    monkeypatch.delitem(sys.modules, "pynvml", raising=False)
    assert eventually(lambda: rig.report().HasField("condition"))
    assert "pynvml" not in sys.modules

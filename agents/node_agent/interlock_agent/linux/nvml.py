"""Which GPUs are slowed by heat, as NVIDIA's management library tells."""

import contextlib
import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from interlock_agent.hardware import HotGpu
from interlock_agent.linux.errand import Errand

_LIBRARY = "libnvidia-ml.so.1"
_READ_EVERY_S = 25.0  # so at every third survey


class Gpus:
    def __init__(self) -> None:
        self.errand = Errand("nvml")
        self.hot: Mapping[int, HotGpu] = {}
        """A GPU that cannot be read stays as it was."""

    def refresh(self) -> None:
        self.errand.start(self._read, _READ_EVERY_S)

    def _read(self) -> None:
        try:
            ctypes.CDLL(_LIBRARY)
        except OSError:
            return
        import pynvml  # megabytes, which a host without the library need not spend

        # It is closed after each reading, since a GPU cannot be reset while a client has it open.
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                for number in range(pynvml.nvmlDeviceGetCount()):
                    with contextlib.suppress(pynvml.NVMLError):
                        gpu = _examine(pynvml, number)
                        others = {n: other for n, other in self.hot.items() if n != number}
                        self.hot = others | {number: gpu} if gpu else others
            finally:
                pynvml.nvmlShutdown()


def _examine(nvml: Any, number: int) -> HotGpu | None:
    handle = nvml.nvmlDeviceGetHandleByIndex(number)

    def ask(*functions: Callable[..., int], about: int) -> int | None:
        for function in functions:
            with contextlib.suppress(nvml.NVMLError):
                return function(handle, about)
        return None

    try:
        reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except nvml.NVMLError_FunctionNotFound:  # older drivers have only its first name
        reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    by_hardware = bool(reasons & nvml.nvmlClocksEventReasonHwThermalSlowdown)
    if not (by_hardware or reasons & nvml.nvmlClocksEventReasonSwThermalSlowdown):
        return None
    return HotGpu(
        number,
        by_hardware,
        celsius=ask(
            nvml.nvmlDeviceGetTemperatureV,
            nvml.nvmlDeviceGetTemperature,
            about=nvml.NVML_TEMPERATURE_GPU,
        ),
        mhz=ask(nvml.nvmlDeviceGetClockInfo, about=nvml.NVML_CLOCK_SM),
        max_mhz=ask(nvml.nvmlDeviceGetMaxClockInfo, about=nvml.NVML_CLOCK_SM),
    )

/* Stands in for libnvidia-ml.so.1. Its GPUs are the lines of the file $FAKE_NVML: each has a
 * status to return, its clocks' event reasons in hex, a temperature and an SM clock. Without the
 * file, no driver is loaded. A FIFO in its place hangs. -DOLD leaves out the later functions. */
#include <stdio.h>
#include <stdlib.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, DRIVER_NOT_LOADED = 9 };
enum { CLOCK_SM = 1, TEMPERATURE_GPU = 0 };

typedef struct { int status; unsigned long long reasons; unsigned celsius, mhz; } Gpu;
static Gpu gpus[8];
static unsigned count;
int clients;

int nvmlInitWithFlags(unsigned flags) {
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    if (!file) return DRIVER_NOT_LOADED;
    Gpu *gpu = gpus;
    while (fscanf(file, "%d %llx %u %u", &gpu->status, &gpu->reasons, &gpu->celsius, &gpu->mhz) == 4)
        gpu++;
    count = gpu - gpus;
    fclose(file);
    clients++;
    return SUCCESS;
}

int nvmlShutdown(void) { return clients ? (clients--, SUCCESS) : UNINITIALIZED; }

int nvmlDeviceGetCount_v2(unsigned *out) {
    *out = count;
    return clients ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **out) {
    *out = gpus + index;
    return index < count ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned clock, unsigned *out) {
    *out = gpu->mhz;
    return clock == CLOCK_SM && gpu->mhz ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMaxClockInfo(Gpu *gpu, unsigned clock, unsigned *out) {
    *out = 1980;
    return clock == CLOCK_SM ? SUCCESS : INVALID_ARGUMENT;
}

#ifdef OLD
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, unsigned long long *out) {
    *out = gpu->reasons;
    return gpu->status;
}

int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *out) {
    *out = gpu->celsius;
    return sensor == TEMPERATURE_GPU ? SUCCESS : INVALID_ARGUMENT;
}
#else
int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, unsigned long long *out) {
    *out = gpu->reasons;
    return gpu->status;
}

typedef struct { unsigned version, sensor; int celsius; } Temperature;

int nvmlDeviceGetTemperatureV(Gpu *gpu, Temperature *out) {
    out->celsius = gpu->celsius;
    int is_known = out->version == (sizeof *out | 1 << 24) && out->sensor == TEMPERATURE_GPU;
    return is_known ? SUCCESS : INVALID_ARGUMENT;
}
#endif

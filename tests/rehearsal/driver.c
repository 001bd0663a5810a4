/* Stands in for libnvidia-ml.so.1 and libcuda.so.1, so that vLLM's own CUDA platform loads with no card.
 *
 * STAND_IN_CARDS is "COUNT GIB MAJOR MINOR NAME". A card's used memory is the sum of the numbers in the files
 * STAND_IN_FOLDER/card-INDEX-*. A file counts until it has not been touched for two seconds, so that a killed
 * worker's memory comes back late, as on a real card.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>

typedef unsigned long long bytes;
struct cards { unsigned count; bytes gib; int major, minor; char name[64]; };

static struct cards cards(void) {
    struct cards found = {0};
    sscanf(getenv("STAND_IN_CARDS"), "%u %llu %d %d %63[^\n]", &found.count, &found.gib, &found.major, &found.minor, found.name);
    return found;
}

/* A handle is the card's index plus one. */
static unsigned index_of(void *handle) { return (size_t)handle - 1; }

static bytes used(void *handle) {
    char pattern[4096];
    glob_t files;
    struct timeval now;
    bytes total = 0;
    gettimeofday(&now, NULL);
    snprintf(pattern, sizeof pattern, "%s/card-%u-*", getenv("STAND_IN_FOLDER"), index_of(handle));
    if (glob(pattern, 0, NULL, &files)) return 0;
    for (size_t at = 0; at < files.gl_pathc; at++) {
        struct stat about;
        bytes held;
        FILE *file = fopen(files.gl_pathv[at], "r");
        if (!file) continue;
        fstat(fileno(file), &about);
        double age = now.tv_sec + now.tv_usec / 1e6 - about.st_mtim.tv_sec - about.st_mtim.tv_nsec / 1e9;
        if (age < 2 && fscanf(file, "%llu", &held) == 1) total += held;
        fclose(file);
    }
    globfree(&files);
    return total;
}

int nvmlInit_v2(void) { return 0; }
int nvmlInit(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = cards().count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    *handle = (void *)(size_t)(index + 1);
    return index < cards().count ? 0 : 2;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    unsigned index;
    return sscanf(uuid, "GPU-%u", &index) == 1 ? nvmlDeviceGetHandleByIndex_v2(index, handle) : 6;
}
int nvmlDeviceGetIndex(void *handle, unsigned *index) { *index = index_of(handle); return 0; }
int nvmlDeviceGetUUID(void *handle, char *text, unsigned size) {
    snprintf(text, size, "GPU-%08u-0000-0000-0000-000000000000", index_of(handle));
    return 0;
}
int nvmlDeviceGetName(void *handle, char *text, unsigned size) { snprintf(text, size, "%s", cards().name); return 0; }
int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    *major = cards().major, *minor = cards().minor;
    return 0;
}
int nvmlDeviceGetMemoryInfo(void *handle, bytes *memory) {
    memory[0] = cards().gib << 30, memory[2] = used(handle), memory[1] = memory[0] - memory[2];
    return 0;
}
int nvmlDeviceGetUtilizationRates(void *handle, unsigned *rates) { rates[0] = rates[1] = 50; return 0; }
/* 100 W on the first card, 200 W on the second, and so on. */
int nvmlDeviceGetPowerUsage(void *handle, unsigned *milliwatts) { *milliwatts = 100000 * (size_t)handle; return 0; }

int cuDriverGetVersion(int *version) { *version = atoi(getenv("STAND_IN_CUDA")); return 0; }
/* What vLLM's compiled modules link to. Each answers that there is no device. */
#define NO_DEVICE(name) int name() { return 100; }
NO_DEVICE(cuCtxGetCurrent) NO_DEVICE(cuCtxSetCurrent) NO_DEVICE(cuDeviceGetAttribute)
NO_DEVICE(cuDevicePrimaryCtxRetain) NO_DEVICE(cuGetErrorString) NO_DEVICE(cuGetProcAddress_v2) NO_DEVICE(cuInit)
NO_DEVICE(cuMemAddressFree) NO_DEVICE(cuMemAddressReserve) NO_DEVICE(cuMemCreate)
NO_DEVICE(cuMemGetAllocationGranularity) NO_DEVICE(cuMemMap) NO_DEVICE(cuMemRelease) NO_DEVICE(cuMemSetAccess)
NO_DEVICE(cuMemUnmap) NO_DEVICE(cuPointerGetAttribute) NO_DEVICE(cuTensorMapEncodeTiled)

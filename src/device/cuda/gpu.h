/* NVIDIA's GPUs as devices. Each is used through its primary context. */
#ifndef EFT_DEVICE_CUDA_GPU_H
#define EFT_DEVICE_CUDA_GPU_H

#include "device/device.h"

eft_status count_gpus(int *count);
eft_status open_gpu(int index, Device **device);

/* The number of up to four digits that follows `prefix` and ends the text, or -1. */
int number_after(const char *text, const char *prefix);

#endif

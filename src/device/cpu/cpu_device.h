/* The CPU as a device. */
#ifndef EFT_DEVICE_CPU_CPU_DEVICE_H
#define EFT_DEVICE_CPU_CPU_DEVICE_H

#include "device/device.h"

Device *open_cpu(void);

#endif

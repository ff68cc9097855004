/* The calls of a GPU's Backend, by the file that has them. device/device.h says what each does. */
#ifndef EFT_DEVICE_CUDA_BACKEND_H
#define EFT_DEVICE_CUDA_BACKEND_H

#include "device/cuda/context.h"

/* modules.c */
eft_status cuda_build(Device *gpu, Module *module);
eft_status cuda_load(Device *gpu, Module *module);
void cuda_unload(Device *gpu, Module *module);
eft_status cuda_launch(Device *gpu, const Module *module, const Launch *launch, HiddenArguments *hidden);

/* tensor_maps.c */
bool cuda_bind(Device *gpu, const Module *module, const Launch *launch, HiddenArguments *hidden);

/* memory.c */
eft_status cuda_allocate(Device *gpu, size_t bytes, void **memory);
void cuda_free(Device *gpu, void *memory);
void cuda_free_after(Device *gpu, Stream stream, void *memory);
eft_status cuda_take_pinned_bytes(Device *gpu, size_t count, volatile uint8_t **bytes);
bool cuda_reaches(Device *gpu, uint64_t address);
bool cuda_find_allocation(Device *gpu, uint64_t address, uint64_t *start, uint64_t *end);
eft_status cuda_copy(Device *gpu, Stream stream, Copy copy);
eft_status cuda_clear(Device *gpu, Stream stream, void *memory, size_t bytes);

/* graphs.c */
eft_status cuda_record(Device *gpu, Recorded *work, void *context, Graph *graph);
eft_status cuda_replay(Device *gpu, Stream stream, Graph graph);
void cuda_free_graph(Device *gpu, Graph graph);

/* streams.c */
eft_status cuda_wait_for_stream(Device *gpu, Stream stream);
eft_status cuda_wait_for_all(Device *gpu);
eft_status cuda_order_streams(Device *gpu, Stream earlier, Stream later);
bool cuda_is_capturing(Device *gpu, Stream stream);
eft_status cuda_open_mark(Device *gpu, Mark *mark);
void cuda_close_mark(Device *gpu, Mark *mark);
eft_status cuda_set_mark(Device *gpu, Stream stream, Mark *mark);
eft_status cuda_time_between(Device *gpu, const Mark *first, const Mark *second, double *milliseconds);

#endif

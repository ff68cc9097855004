#include "ops/operator.h"

#include <stdlib.h>

eft_tensor eft_dense(void *data, eft_dtype dtype, int rank, const int64_t *shape) {
    eft_tensor tensor = {.data = data, .dtype = dtype, .rank = rank};
    uint64_t stride = 1; /* An absurd rank or size is for the operator to report. */
    for (int axis = rank - 1; axis >= 0 && rank <= EFT_MAX_RANK; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return tensor;
}

Dtype dtype_of(const eft_tensor *tensor) {
    static const Dtype dtypes[] = {[EFT_FLOAT32] = F32, [EFT_FLOAT16] = F16, [EFT_BFLOAT16] = BF16,
                                   [EFT_INT32] = I32,   [EFT_INT64] = I64,   [EFT_INT8] = I8};
    return dtypes[tensor->dtype];
}

int64_t count_elements(const eft_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

int64_t measure_span(const eft_tensor *tensor, int64_t *before) {
    int64_t span = 1;
    *before = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis];
        span += llabs(reach);
        *before -= reach < 0 ? reach : 0;
    }
    return count_elements(tensor) ? span : 0;
}

eft_tensor insert_axis(eft_tensor tensor, int axis, int64_t extent) {
    if (!is_present(&tensor))
        return tensor;
    for (int i = tensor.rank++; i > axis; i--) {
        tensor.shape[i] = tensor.shape[i - 1];
        tensor.strides[i] = tensor.strides[i - 1];
    }
    tensor.shape[axis] = extent;
    tensor.strides[axis] = 0;
    return tensor;
}

eft_tensor swap_axes(eft_tensor tensor, int a, int b) {
    eft_tensor swapped = tensor;
    swapped.shape[a] = tensor.shape[b];
    swapped.strides[a] = tensor.strides[b];
    swapped.shape[b] = tensor.shape[a];
    swapped.strides[b] = tensor.strides[a];
    return swapped;
}

eft_tensor slice_axis(eft_tensor tensor, int axis, int64_t start, int64_t extent) {
    if (!is_present(&tensor))
        return tensor;
    int64_t offset = start * tensor.strides[axis] * dtype_bytes(dtype_of(&tensor));
    tensor.data = (void *)((uintptr_t)tensor.data + (uintptr_t)offset);
    tensor.shape[axis] = extent;
    return tensor;
}

eft_tensor split_axis(eft_tensor tensor, int axis, int64_t parts) {
    if (!is_present(&tensor))
        return tensor;
    tensor.shape[axis] /= parts;
    tensor = insert_axis(tensor, axis, parts);
    tensor.strides[axis] = tensor.shape[axis + 1] * tensor.strides[axis + 1];
    return tensor;
}

eft_tensor index_axis(eft_tensor tensor, int axis, int64_t index) {
    if (!is_present(&tensor))
        return tensor;
    tensor = slice_axis(tensor, axis, index, 1);
    tensor.rank--;
    for (int i = axis; i < tensor.rank; i++) {
        tensor.shape[i] = tensor.shape[i + 1];
        tensor.strides[i] = tensor.strides[i + 1];
    }
    return tensor;
}

int64_t stride_of(const eft_tensor *tensor, int axis) {
    int64_t stride = tensor->strides[axis];
    bool is_odd = stride != (int32_t)stride || (stride == 1 && axis + 1 < tensor->rank);
    return tensor->shape[axis] <= 1 && is_odd ? 0 : stride;
}

bool is_aligned(const eft_tensor *tensor, int bytes) {
    int vector = bytes / dtype_bytes(dtype_of(tensor));
    bool has_unit_stride = false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = stride_of(tensor, axis);
        if (stride != 1 && stride % vector)
            return false;
        has_unit_stride |= stride == 1;
    }
    return has_unit_stride && (uintptr_t)tensor->data % (unsigned)bytes == 0;
}

/* How operators.c reads torch's tensors, for model.c too. Nothing here works before connect_operators. */
#ifndef EFT_BINDING_OPERATORS_H
#define EFT_BINDING_OPERATORS_H

#include "binding.h"

#include "ops/operator.h"

typedef struct {
    int device;
    const char *witness; /* The first tensor, which chose the device. */
} Whereabouts;

/* One that is not found gives a number past the last, which the operator reports. */
eft_dtype find_operator_dtype(PyObject *dtype);
/* `dict` has every field by name. None leaves one as it is. */
bool read_fields(const Field *fields, PyObject *dict, void *arguments, Whereabouts *place);

#endif

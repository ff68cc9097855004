/* The last stage of a launch, between the files that share it: function.c, lookup.c and tuning.c. */
#ifndef EFT_BINDING_LAUNCH_H
#define EFT_BINDING_LAUNCH_H

#include "binding.h"

typedef struct {
    PyObject ob_base;
    PyObject *declared;  /* The tuple that `parameters` borrows from. */
    PyObject *positions; /* A dict from a parameter's name to its index. */
    PyObject *compiled;  /* A dict from the bytes of a key to a CompiledKernel. */
    PyObject *objects;   /* See Arguments. */
    Declaration *parameters;
    int count;
    uint64_t family; /* Of its kernels. */
    /* What a launch starts from. A function that was prepared for triton.compile has its own. */
    Options options;
    Device *device;
    /* Only these are ever replaced, in a critical section on the function. */
    PyObject *last_key; /* Bytes, whose hash a repeated launch need not find again; or NULL. */
    PyObject *pre_run_hooks, *debug;
} JitFunction;

typedef struct {
    JitFunction *function;
    Call *call;
    PyObject *bound[MAX_ARGUMENTS]; /* Borrowed; one for each parameter. */
    Options options;
    CompiledKernel *given; /* By `compiled[grid]`, borrowed; or NULL. */
    Device *device;
    Arguments arguments;
} BoundCall;

PyObject *bound_as_dict(const BoundCall *launch);

/* The CompiledKernel for the launch's key, or Py_NotImplemented as Call explains. */
PyObject *find_or_compile(const BoundCall *launch);
/* The launch's given kernel, if it may run on these arguments. */
PyObject *accept_given(const BoundCall *launch);

/* Whether this thread is lowering a config for the tuner. A warm-up then enters its kernel in the contest. */
bool is_entering_contest(void);
bool enter_contest(const BoundCall *bound, CompiledKernel *compiled, const Launch *launch);

#endif

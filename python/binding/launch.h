/* The last stage of a launch, between the files that share it: function.c, lookup.c and rehearsal.c. */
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
    /* Only these are ever replaced, in a critical section on the function. */
    PyObject *last_key; /* Bytes, whose hash a repeated launch need not find again; or NULL. */
    PyObject *pre_run_hooks, *debug;
} JitFunction;

typedef struct {
    JitFunction *function;
    Call *call;
    PyObject *bound[MAX_ARGUMENTS]; /* Borrowed; one for each parameter. */
    Options options;
    int cpu_threads;
    CompiledKernel *given; /* By `compiled[grid]`, borrowed; or NULL. */
    Device *device;
    Arguments arguments;
} Launch;

PyObject *bound_as_dict(const Launch *launch);
bool read_grid(const Launch *launch, uint32_t grid[3]);

/* The CompiledKernel for the launch's key, or Py_NotImplemented as Call explains. */
PyObject *find_or_compile(const Launch *launch);
/* The launch's given kernel, if it may run on these arguments. */
PyObject *accept_given(const Launch *launch);

/* Tells a Rehearsal what the launch would do, for a tuner that must undo it. */
bool rehearse(const Launch *launch, Kernel *kernel, PyObject *rehearsal);

#endif

/* The parts of read_machine_facts. */
#ifndef EFT_DOCTOR_MACHINE_H
#define EFT_DOCTOR_MACHINE_H

#include "doctor/doctor.h"
#include "eft.h"
#include "gpu/assembler_bugs.h"

#define OBSERVE(compiler, facts, ...) PUSH(compiler, (facts)->observations, format(compiler, __VA_ARGS__))

/* Reads the likes of "2.3.0+cu118" from the start of a text. */
Version parse_version(Compiler *compiler, const char *text);

/* Runs small kernels and compares their results with C's. Returns NULL, or what went wrong. */
const char *test_device(Compiler *compiler, eft_device *device);
/* Runs the bug's canary. Returns NULL if eft's code is right, whether or not the assembler has the bug. */
const char *test_assembler(Compiler *compiler, eft_device *gpu, AssemblerBug bug, bool *has_bug);

/* Asks the active Python about torch, Triton and the Mamba extensions. The GPUs must be known already. */
void read_python_facts(Compiler *compiler, Observations *facts);

#endif

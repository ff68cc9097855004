/* What is known of the releases of NVIDIA's driver, Triton and torch. Versions are written 1204 for 12.4, and
 * each function gives 0 for what it does not know. */
#ifndef EFT_DOCTOR_RELEASES_H
#define EFT_DOCTOR_RELEASES_H

#include <stdbool.h>

/* `branch` is such as 470. */
int cuda_of_driver(int branch);
int first_driver_for(int cuda);

/* Whether NVIDIA has numbered a branch so, for Linux. */
bool is_branch(int number);

bool is_known_sm(int sm);
/* The first CUDA whose ptxas and driver know this GPU. */
int first_cuda_for(int sm);

int triton_of_torch(int torch);
/* The ptxas in Triton's wheel that it uses for this GPU. */
int bundled_ptxas(int triton, int sm);
/* The oldest GPU that Triton says it supports. */
int oldest_sm_for(int triton);
int first_triton_for(int sm);

#endif

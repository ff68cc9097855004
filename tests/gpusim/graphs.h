/* Running a launch, at once or from a graph. A graph here is a list of launches. All need the lock. */
#ifndef GPUSIM_GRAPHS_H
#define GPUSIM_GRAPHS_H

#include "driver.h"

/* As on a GPU, a launch that faults still succeeds; the calls after it fail. */
void run_launch(const Launch *launch);

CUgraph create_graph(void);
/* Copies the launch and its parameters. */
void add_node(CUgraph graph, const Launch *launch);
int count_launches(CUgraph graph);

#endif

/* The CPU time that Linux's control groups allow a process, as a container's `--cpus` sets it. */
#ifndef EFT_BASE_CPU_QUOTA_H
#define EFT_BASE_CPU_QUOTA_H

/* In CPUs: the least quota of the process's group and of those above it, or infinity. The paths are those of
 * the process's `cgroup` and `mountinfo` in /proc. */
double read_cpu_quota(const char *groups_path, const char *mounts_path);

#endif

/* The CPU quota, read from made-up control groups in a temporary folder. */
#include "base/cpu_quota.h"
#include "base/files.h"
#include "check.h"

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name, *text;
} File;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

/* The hierarchy is mounted on the folder "my groups". The files end with an empty one. */
static double quota_with(const char *groups, const char *root, const char *system, const File *files) {
    char folder[] = "/tmp/eft-quota-XXXXXX";
    char path[PATH_MAX];
    char mounts_path[PATH_MAX];
    char mounts[PATH_MAX];
    if (!mkdtemp(folder))
        return NAN;
    for (; files->name; files++) {
        snprintf(path, sizeof path, "%s/my groups/%s", folder, files->name);
        replace_file(path, &(Piece){files->text, strlen(files->text)}, 1);
    }
    snprintf(mounts, sizeof mounts,
             "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 %s %s/my\\040groups rw shared:4 - %s\n", root,
             folder, system);
    snprintf(mounts_path, sizeof mounts_path, "%s/mountinfo", folder);
    replace_file(mounts_path, &(Piece){mounts, strlen(mounts)}, 1);
    snprintf(path, sizeof path, "%s/cgroup", folder);
    replace_file(path, &(Piece){groups, strlen(groups)}, 1);
    double quota = read_cpu_quota(path, mounts_path);
    nftw(folder, remove_entry, 8, FTW_DEPTH);
    return quota;
}

TEST(the_quota_is_the_least_of_the_groups_above) {
    const File files[] = {{"cpu.max", "800000 100000\n"},
                          {"pod/cpu.max", "250000 100000\n"},
                          {"pod/box/cpu.max", "max 100000\n"},
                          {"other/cpu.max", "50000 100000\n"},
                          {0}};
    CHECK(quota_with("0::/pod/box\n", "/", "cgroup2 cgroup2 rw", files) == 2.5);
    CHECK(quota_with("0::/\n", "/", "cgroup2 cgroup2 rw", files) == 8);
    CHECK(quota_with("0::/node/other", "/node", "cgroup2 cgroup2 rw", files) == 0.5);
    CHECK(isinf(quota_with("0::/nodes/other\n", "/node", "cgroup2 cgroup2 rw", files)));
}

TEST(version_1_has_the_quota_under_the_cpu_controller) {
    const File files[] = {{"cpu.cfs_quota_us", "150000\n"},
                          {"cpu.cfs_period_us", "50000\n"},
                          {"job/cpu.cfs_quota_us", "-1\n"},
                          {"job/cpu.cfs_period_us", "100000\n"},
                          {0}};
    const char *groups = "5:cpuset:/\n4:cpu,cpuacct:/docker/f00/job\n0::/\n";
    CHECK(quota_with(groups, "/docker/f00", "cgroup cgroup rw,cpu,cpuacct", files) == 3);
    CHECK(isinf(quota_with(groups, "/docker/f00", "cgroup cgroup rw,cpuset", files)));
}

TEST(files_that_make_no_sense_set_no_quota) {
    const File files[] = {{"cpu.max", ""}, {"a/cpu.max", "100 0"}, {"a/b/cpu.max", "lots"}, {0}};
    CHECK(isinf(quota_with("nonsense\n\n0::/a/b\n", "/", "cgroup2 cgroup2 rw", files)));
    CHECK(isinf(quota_with("0::/a\n", "/", "", files)));
    CHECK(isinf(read_cpu_quota("/no/such/file", "/no/such/file")));
}

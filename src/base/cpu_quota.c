/* A process is in one group of each hierarchy, named by its path from the hierarchy's root. What is mounted
 * may be the whole hierarchy, or in a container only a part. Version 1 has a hierarchy for the `cpu`
 * controller, and version 2 one for all of them. */
#include "base/cpu_quota.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int version;
    const char *path;
} Group;

typedef struct {
    const char *root; /* The group that appears at `folder`. */
    const char *folder, *type, *options;
} Mount;

/* Zero if the file is missing, or has no such number at `position`. */
static double read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX];
    char line[64] = "";
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    for (int i = 0; i < position; i++)
        strsep(&rest, " ");
    return rest ? (double)strtoll(rest, NULL, 10) : 0;
}

/* No limit is spelt -1 in version 1, and "max" in version 2. */
static double own_quota(const char *folder, int version) {
    double quota = read_number(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    double period =
        version == 1 ? read_number(folder, "cpu.cfs_period_us", 0) : read_number(folder, "cpu.max", 1);
    return quota > 0 && period > 0 ? quota / period : INFINITY;
}

static bool lists_cpu(const char *list) {
    for (const char *item = list; *item; item += strspn(item, ",")) {
        size_t length = strcspn(item, ",");
        if (length == strlen("cpu") && !strncmp(item, "cpu", length))
            return true;
        item += length;
    }
    return false;
}

/* The group's path from the mount's folder. NULL if the mount does not show it. */
static const char *path_in_mount(Group group, Mount mount) {
    bool is_its_hierarchy = group.version == 1 ? !strcmp(mount.type, "cgroup") && lists_cpu(mount.options)
                                               : !strcmp(mount.type, "cgroup2");
    size_t length = strcmp(mount.root, "/") != 0 ? strlen(mount.root) : 0;
    if (!is_its_hierarchy || strncmp(group.path, mount.root, length) != 0)
        return NULL;
    const char *rest = group.path + length;
    return *rest == '/' || !*rest ? rest : NULL;
}

static double quota_in_mount(Group group, Mount mount) {
    const char *path = path_in_mount(group, mount);
    char folder[PATH_MAX];
    if (!path || snprintf(folder, sizeof folder, "%s%s", mount.folder, path) >= (int)sizeof folder)
        return INFINITY;
    double quota = own_quota(folder, group.version);
    char *groups = folder + strlen(mount.folder);
    for (char *slash = strrchr(groups, '/'); slash; slash = strrchr(groups, '/')) {
        *slash = '\0';
        quota = fmin(quota, own_quota(folder, group.version));
    }
    return quota;
}

/* The next field, in which a blank or a backslash is written as an octal escape. Empty if there is none. */
static const char *take_field(char **rest) {
    char *field = strsep(rest, " \n");
    if (!field)
        return "";
    char *end = field;
    for (const char *next = field; *next; end++) {
        bool is_escape = *next == '\\' && strspn(next + 1, "01234567") >= 3;
        *end = *next++;
        if (is_escape) {
            *end = (char)((next[0] - '0') << 6 | (next[1] - '0') << 3 | (next[2] - '0'));
            next += 3;
        }
    }
    *end = '\0';
    return field;
}

/* "id parent device root folder options [tags...] - type source options" */
static Mount parse_mount(char *line) {
    char *rest = strstr(line, " - ");
    Mount mount;
    for (int i = 0; i < 3; i++)
        take_field(&line);
    mount.root = take_field(&line);
    mount.folder = take_field(&line);
    if (rest)
        rest += strlen(" - ");
    mount.type = take_field(&rest);
    take_field(&rest);
    mount.options = take_field(&rest);
    return mount;
}

static double quota_of(Group group, const char *mounts_path) {
    FILE *mounts = fopen(mounts_path, "re");
    if (!mounts)
        return INFINITY;
    double quota = INFINITY;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;)
        quota = fmin(quota, quota_in_mount(group, parse_mount(line)));
    free(line);
    fclose(mounts);
    return quota;
}

double read_cpu_quota(const char *groups_path, const char *mounts_path) {
    FILE *groups = fopen(groups_path, "re");
    if (!groups)
        return INFINITY;
    double quota = INFINITY;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, groups) > 0;) {
        char *rest = line; /* "id:controllers:path", with no controllers in version 2. */
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *path = strsep(&rest, "\n");
        if (path && (!*controllers || lists_cpu(controllers)))
            quota =
                fmin(quota, quota_of((Group){.version = *controllers ? 1 : 2, .path = path}, mounts_path));
    }
    free(line);
    fclose(groups);
    return quota;
}

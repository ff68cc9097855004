#include "gpu/target.h"

#include "base/bits.h"
#include "base/compiler.h"

#include <ctype.h>
#include <string.h>

/* Synchronising shuffles came with ISA 6.0, and every kernel may use them. */
enum { BASE_PTX_VERSION = 60 };

typedef struct {
    int sm, first_ptx_version, shared_kib;
} Architecture;

static const Architecture architectures[] = {
    {50, 40, 48},   {52, 41, 48},   {53, 42, 48},   {60, 50, 48},  {61, 50, 48},  {62, 50, 48}, {70, 60, 96},
    {72, 61, 96},   {75, 63, 64},   {80, 70, 163},  {86, 71, 99},  {87, 74, 163}, {89, 78, 99}, {90, 78, 227},
    {100, 86, 227}, {103, 88, 227}, {110, 90, 227}, {120, 87, 99}, {121, 88, 99},
};

const Isa isas[] = {
    {10020, 65}, {11000, 70}, {11010, 71}, {11020, 72}, {11030, 73}, {11040, 74}, {11050, 75},
    {11060, 76}, {11070, 77}, {11080, 78}, {12000, 80}, {12010, 81}, {12020, 82}, {12030, 83},
    {12040, 84}, {12050, 85}, {12070, 86}, {12080, 87}, {12090, 88}, {13000, 90},
};
const int isa_count = COUNT_OF(isas);

#define AS_NEEDS(id, sm, ptx_version) [FEATURE_##id] = {sm, ptx_version},
static const struct { int sm, ptx_version; } features[FEATURE_COUNT] = {EFT_FEATURES(AS_NEEDS)};

const char *choose_target(int capability, int cuda_version, Target *target) {
    *target = (Target){.workarounds = ALL_BUGS};
    for (int i = 0; i < isa_count; i++)
        if (cuda_version == 0 || isas[i].cuda_version <= cuda_version)
            target->ptx_version = isas[i].ptx_version;
    if (!target->ptx_version)
        return "eft needs a driver for CUDA 10.2 or newer (440.33 on Linux)";
    /* PTX for a plain target runs on every later GPU, so the newest one that both sides know will do. */
    for (int i = 0; i < COUNT_OF(architectures) && architectures[i].sm <= capability; i++) {
        target->shared_bytes = 1024 * architectures[i].shared_kib;
        if (architectures[i].first_ptx_version <= target->ptx_version)
            target->sm = architectures[i].sm;
    }
    target->is_exact = target->sm == capability;
    return target->sm ? NULL : "eft needs a GPU of compute capability 5.0 or newer";
}

/* As a word of its own: a T400 is no T4000. */
static bool names_model(const char *name, const char *model) {
    for (const char *place = strstr(name, model); place; place = strstr(place + 1, model)) {
        bool starts_word = place == name || !isalnum((unsigned char)place[-1]);
        if (starts_word && !isdigit((unsigned char)place[strlen(model)]))
            return true;
    }
    return false;
}

/* The chips TU116 and TU117 are sm_75 with no tensor cores, and only emulate mma. */
bool is_sold_without_tensor_cores(int capability, const char *name) {
    static const char *const models[] = {"GTX 1630", "GTX 1650", "GTX 1660", "MX450", "MX550",
                                         "CMP 30HX", "T400",     "T500",     "T550",  "T600",
                                         "T1000",    "T1200",    "T2000"};
    for (int i = 0; capability == 75 && i < COUNT_OF(models); i++)
        if (names_model(name, models[i]))
            return true;
    return false;
}

bool has_feature(const Target *target, Feature feature) {
    if (target->lacks_tensor_cores && (feature == FEATURE_MMA_QUADS || feature == FEATURE_MMA_K8))
        return false;
    if (feature == FEATURE_WGMMA && !(target->is_exact && target->sm == features[feature].sm))
        return false;
    return target->sm >= features[feature].sm && target->ptx_version >= features[feature].ptx_version;
}

Generation generation_of(const Target *target) {
    if (!target->sm)
        return GENERATION_CPU;
    if (has_feature(target, FEATURE_WGMMA))
        return GENERATION_HOPPER;
    if (target->sm >= 80)
        return GENERATION_AMPERE;
    return target->sm >= 75 ? GENERATION_TURING : GENERATION_BEFORE_TURING;
}

int feature_ptx_version(Feature feature) {
    return features[feature].ptx_version;
}

int target_ptx_version(const Target *target) {
    for (int i = 0; i < COUNT_OF(architectures); i++)
        if (architectures[i].sm == target->sm)
            return larger(architectures[i].first_ptx_version, BASE_PTX_VERSION);
    return BASE_PTX_VERSION;
}

bool can_overlap_grids(const Target *target) {
    enum { FIRST_DRIVER = 12030 };
    return has_feature(target, FEATURE_GRID_DEPENDENCIES) && target->driver_version >= FIRST_DRIVER;
}

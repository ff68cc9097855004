#include "doctor/releases.h"

#include "base/compiler.h"

static const struct {
    int branch, cuda;
} drivers[] = {
    {340, 605},  {384, 900},  {396, 902},  {410, 1000}, {418, 1001}, {440, 1002}, {450, 1100}, {455, 1101},
    {460, 1102}, {465, 1103}, {470, 1104}, {495, 1105}, {510, 1106}, {515, 1107}, {520, 1108}, {525, 1200},
    {530, 1201}, {535, 1202}, {545, 1203}, {550, 1204}, {555, 1205}, {560, 1206}, {565, 1207}, {570, 1208},
    {575, 1209}, {580, 1300}, {590, 1301}, {595, 1302}, {610, 1303}, {615, 1304}, {620, 1305},
};

/* A release carries a second ptxas for GPUs from `newer_sm`. */
static const struct {
    int triton, first_torch, last_torch, ptxas, newer_sm, newer_ptxas;
} tritons[] = {
    {.triton = 200, .first_torch = 200, .last_torch = 200, .ptxas = 1200},
    {.triton = 201, .first_torch = 201, .last_torch = 201, .ptxas = 1201},
    {.triton = 202, .first_torch = 202, .last_torch = 202, .ptxas = 1203},
    {.triton = 203, .first_torch = 203, .last_torch = 203, .ptxas = 1203},
    {.triton = 300, .first_torch = 204, .last_torch = 204, .ptxas = 1204},
    {.triton = 301, .first_torch = 205, .last_torch = 205, .ptxas = 1204},
    {.triton = 302, .first_torch = 206, .last_torch = 206, .ptxas = 1204},
    {.triton = 303,
     .first_torch = 207,
     .last_torch = 207,
     .ptxas = 1204,
     .newer_sm = 100,
     .newer_ptxas = 1208},
    {.triton = 304, .first_torch = 208, .last_torch = 208, .ptxas = 1208},
    {.triton = 305, .first_torch = 209, .last_torch = 209, .ptxas = 1208},
    {.triton = 306,
     .first_torch = 210,
     .last_torch = 211,
     .ptxas = 1208,
     .newer_sm = 100,
     .newer_ptxas = 1209},
    {.triton = 307,
     .first_torch = 212,
     .last_torch = 213,
     .ptxas = 1208,
     .newer_sm = 100,
     .newer_ptxas = 1301},
    {.triton = 308,
     .first_torch = 214,
     .last_torch = 214,
     .ptxas = 1209,
     .newer_sm = 100,
     .newer_ptxas = 1303},
    {.triton = 309,
     .first_torch = 215,
     .last_torch = 215,
     .ptxas = 1209,
     .newer_sm = 90,
     .newer_ptxas = 1304},
};

int cuda_of_driver(int branch) {
    int cuda = 0;
    for (int i = 0; i < COUNT_OF(drivers) && drivers[i].branch <= branch; i++)
        cuda = drivers[i].cuda;
    return cuda;
}

int first_driver_for(int cuda) {
    for (int i = 0; i < COUNT_OF(drivers); i++)
        if (drivers[i].cuda >= cuda)
            return drivers[i].branch;
    return 0;
}

bool is_branch(int number) {
    for (int i = 0; i < COUNT_OF(drivers); i++)
        if (drivers[i].branch == number)
            return true;
    return number % 5 == 0 && number >= 390;
}

bool is_known_sm(int sm) {
    static const int before_volta[] = {30, 35, 37, 50, 52, 53, 60, 61, 62};
    for (int i = 0; i < COUNT_OF(before_volta); i++)
        if (before_volta[i] == sm)
            return true;
    return first_cuda_for(sm) != 0;
}

int first_cuda_for(int sm) {
    static const struct {
        int sm, cuda;
    } targets[] = {{70, 900},  {72, 901},   {75, 1000},  {80, 1100},  {86, 1101},  {87, 1104},  {89, 1108},
                   {90, 1108}, {100, 1208}, {101, 1208}, {103, 1209}, {110, 1300}, {120, 1208}, {121, 1209}};
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (targets[i].sm == sm)
            return targets[i].cuda;
    return 0;
}

int triton_of_torch(int torch) {
    for (int i = 0; i < COUNT_OF(tritons); i++)
        if (tritons[i].first_torch <= torch && torch <= tritons[i].last_torch)
            return tritons[i].triton;
    return 0;
}

int bundled_ptxas(int triton, int sm) {
    for (int i = 0; i < COUNT_OF(tritons); i++)
        if (tritons[i].triton == triton)
            return tritons[i].newer_sm && sm >= tritons[i].newer_sm ? tritons[i].newer_ptxas
                                                                    : tritons[i].ptxas;
    return 0;
}

int oldest_sm_for(int triton) {
    return triton >= 303 ? 80 : 70;
}

int first_triton_for(int sm) {
    int cuda = first_cuda_for(sm);
    for (int i = 0; cuda && i < COUNT_OF(tritons); i++)
        if (bundled_ptxas(tritons[i].triton, sm) >= cuda)
            return tritons[i].triton;
    return 0;
}

/* Asks an x86-64 processor what it can do. __builtin_cpu_supports would need a run-time library that not
 * every compiler brings. */
#include <cpuid.h>
#include <stdatomic.h>
#include <stdbool.h>

/* The kinds of register that the system must save on a switch of threads. */
enum { SAVES_AVX = 0x6, SAVES_AVX512 = 0xE6 };

/* `basic` are bits of ECX in leaf 1, and `extended` of EBX in leaf 7. */
static bool ask_processor(unsigned basic, unsigned extended, unsigned saved) {
    unsigned a, b, c, d;
    basic |= bit_OSXSAVE;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        (b & extended) != extended)
        return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saved) == saved;
}

/* For one question in each file. The answer is kept, since asking is slow in a virtual machine. */
static bool processor_has(unsigned basic, unsigned extended, unsigned saved) {
    static _Atomic int answer = -1;
    if (answer < 0)
        answer = ask_processor(basic, extended, saved);
    return answer;
}

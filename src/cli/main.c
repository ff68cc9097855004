/* The eft program: picks a subcommand from a table, which is also the text of --help. */
#include "cli/cli.h"

#include "eft.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    int (*run)(int count, char **words);
    const char *summary, *arguments, *details;
} Command;

static const Command commands[] = {
    {.name = "compile",
     .run = run_compile,
     .summary = "Compile a kernel to PTX or tile IR",
     .arguments = " FILE.py KERNEL --signature SIGNATURE --target sm_NN [OPTION...]",
     .details =
         "  --signature S   One entry for each parameter, such as '*fp16:16,*fp32,i32:16,128': a type, with\n"
         "                  :16 if the address or number is a multiple of 16, or the value of a constexpr\n"
         "  --target sm_NN  The GPU's compute capability; not needed with --emit ir\n"
         "  --driver X.Y    The CUDA version of the driver that must take the PTX (default: the newest)\n"
         "  --num-warps N   Warps in a program (default: 4)\n"
         "  --num-stages N  How deep loops are pipelined (default: 3)\n"
         "  --emit ir|ptx   What to write (default: ptx)\n"
         "  --as-launched   Show the code that a launch from Python would run, with any tensor maps\n"
         "  -o OUT          Where to write it (default: standard output)\n"},
    {.name = "generate",
     .run = run_generate,
     .summary = "Continue a prompt with a Mamba2 model, from a folder or the Hugging Face hub",
     .arguments = " MODEL PROMPT [OPTION...]",
     .details = "  --tokens N       The most to add (default: 100)\n"
                "  --temperature T  Sample, and do not always take the likeliest token\n"
                "  --top-k N        Sample among only so many of the likeliest\n"
                "  --top-p P        Sample among the fewest that have this share of the probability\n"
                "  --seed N         Sample the same way each time\n"
                "  --tokenizer T    A folder or a name on the hub (default: the model's own)\n"
                "  --device D       cpu, cuda or cuda:N (default: the GPU if there is one)\n"
                "  --dtype D        float32, float16, bfloat16 or int8 (default: the checkpoint's)\n"
                "  --               What follows is no option, even if it begins with a dash\n"},
    {.name = "doctor",
     .run = run_doctor,
     .summary = "Explain what will fail on this machine, or what failed in a pasted text",
     .arguments = " [FILE | -] [--json]",
     .details = "  FILE    An error, or the output of nvidia-smi or collect_env; - is standard input. With\n"
                "          neither, checks this machine and its active Python, and tests each device\n"
                "  --json  Print an object with cause, certainty, evidence and fix\n\n"
                "Exits with 0 if all is well, 1 on a finding or an unknown cause, and 2 on misuse.\n"},
    {.name = "cache",
     .run = run_cache,
     .summary = "Show or clear the disk cache",
     .arguments = " [clear | export FILE | import FILE]",
     .details = "  clear        Remove every kernel and every winner of autotuning\n"
                "  export FILE  Write the winners to a file\n"
                "  import FILE  Add the winners in such a file\n"},
    {.name = "enable",
     .run = run_enable,
     .summary = "Make `import triton` give eft throughout a Python environment",
     .arguments = "",
     .details =
         "Acts on the environment that this program is installed in, else on the first Python on PATH.\n"
         "Triton's own files are left alone. For one program only, use `python -m eft SCRIPT.py`.\n"},
    {.name = "disable",
     .run = run_disable,
     .summary = "Undo `eft enable`",
     .arguments = "",
     .details = "Acts on the same environment as `eft enable`.\n"},
};

static void print_overview(FILE *stream) {
    fputs("usage: eft COMMAND [ARGUMENT...]\n       eft [COMMAND] --help\n       eft --version\n\n", stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
}

static bool asks_for_help(const char *word) {
    return !strcmp(word, "--help") || !strcmp(word, "-h");
}

static int run_command(const Command *command, int count, char **words) {
    int end = count_before_operands(count, words);
    for (int i = 0; i < end; i++)
        if (asks_for_help(words[i])) {
            printf("usage: eft %s%s\n\n%s.\n\n%s", command->name, command->arguments, command->summary,
                   command->details);
            return EXIT_SUCCESS;
        }
    int status = command->run(count, words);
    if (status == EXIT_MISUSE)
        fprintf(stderr, "usage: eft %s%s\n", command->name, command->arguments);
    return status;
}

int main(int count, char **words) {
    if (count < 2) {
        print_overview(stderr);
        return EXIT_MISUSE;
    }
    if (asks_for_help(words[1])) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (!strcmp(words[1], "--version")) {
        printf("eft %s\n", eft_version());
        return EXIT_SUCCESS;
    }
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(words[1], commands[i].name))
            return run_command(&commands[i], count - 2, words + 2);
    return report_misuse("there is no command '%s'; see `eft --help`", words[1]);
}

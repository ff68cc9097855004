#include "doctor/findings.h"

#include "base/text.h"
#include "doctor/releases.h"

#include <ctype.h>
#include <string.h>

#define RUN_WITH_EFT " Run the program with `python -m eft`."
#define SAY(...) format(setup->compiler, __VA_ARGS__)

enum { OLDEST_EFT_SM = 50, OLDEST_EFT_CUDA = 1002 };

const char *dotted(const Setup *setup, int version) {
    return SAY("%d.%d", version / 100, version % 100);
}

/* R580 is the last branch for Maxwell, Pascal and Volta. */
static const char *driver_for(const Setup *setup, int cuda) {
    int branch = first_driver_for(cuda / 100 * 100);
    if (!branch)
        return SAY("a driver for CUDA %d", cuda / 100);
    bool is_last = setup->oldest_sm && setup->oldest_sm < 75;
    return SAY("driver %d or newer%s", branch, is_last ? " (580 is the last for this GPU)" : "");
}

/* eft has floors of its own. */
static const char *if_eft_can(const Setup *setup, const char *promise) {
    if (setup->oldest_sm && setup->oldest_sm < OLDEST_EFT_SM)
        return "eft needs sm_50 or newer, so here it can run the kernels only on the CPU.";
    if (setup->driver_cuda && setup->driver_cuda < OLDEST_EFT_CUDA)
        return "eft needs driver 440.33 or newer, so under this one it can run the kernels only on the CPU.";
    return promise;
}

/* Triton has a second ptxas, with a variable of its own, from release 3.6. */
static const char *ptxas_variable(const Setup *setup, bool is_for_blackwell) {
    return setup->triton >= 306 && is_for_blackwell ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH";
}

Finding driver_behind_ptxas(const Setup *setup) {
    int ptxas = setup->ptxas;
    if (!ptxas)
        ptxas = setup->driver_cuda >= 1200 ? 1300 : 1200;
    int older_major = ptxas / 100 - 1;
    const char *origin = setup->ptxas ? dotted(setup, ptxas) : SAY("%d", ptxas / 100);
    const char *example =
        setup->driver_cuda ? SAY(", as this one for CUDA %s is,", dotted(setup, setup->driver_cuda)) : "";
    return (Finding){
        .cause = CAUSE_DRIVER_TOO_OLD,
        .explanation = SAY(
            "Triton assembles kernels with its own ptxas, from CUDA %s, whatever torch and nvcc were built "
            "for. A driver from an older major version of CUDA%s refuses the result, while torch's own "
            "kernels still run.",
            origin, example),
        .fix = SAY(
            "Install %s. Or set %s to the ptxas of CUDA %d (pip install nvidia-cuda-nvcc-cu%d) and delete "
            "~/.triton/cache.",
            driver_for(setup, ptxas), ptxas_variable(setup, ptxas >= 1300), older_major, older_major),
        .with_eft = if_eft_can(
            setup, "eft brings no ptxas: it gives the driver PTX of a version that it takes." RUN_WITH_EFT)};
}

Finding driver_behind_torch(const Setup *setup) {
    int cuda = setup->facts->torch_cuda.number;
    return (Finding){.cause = CAUSE_DRIVER_TOO_OLD,
                     .explanation = "torch is built for a newer major version of CUDA than the driver "
                                    "serves, so it cannot use the GPU.",
                     .fix = SAY("Install %s, or a build of torch for the CUDA version that nvidia-smi shows.",
                                cuda ? driver_for(setup, cuda) : "a newer driver"),
                     .with_eft = "eft does not replace torch's own kernels, so this needs the fix too."};
}

Finding driver_behind_launcher(const Setup *setup) {
    return (Finding){
        .cause = CAUSE_DRIVER_TOO_OLD,
        .explanation = "This Triton calls functions that only drivers for CUDA 12 or later all have.",
        .fix = SAY("Install %s, or an older torch with its Triton.", driver_for(setup, 1200)),
        .with_eft = if_eft_can(setup, "eft calls only the functions that the driver has." RUN_WITH_EFT)};
}

Finding ptx_too_new(const Setup *setup) {
    return (Finding){
        .cause = CAUSE_PTX_VERSION_TOO_NEW,
        .explanation =
            "The PTX declares a newer .version than the ptxas or the driver that has to assemble it knows. "
            "Unlike a cubin, "
            "PTX is not compatible across minor versions of CUDA.",
        .fix =
            "If ptxas complained, unset TRITON_PTXAS_PATH or point it at a newer ptxas. If the driver did, "
            "update it, or "
            "rebuild with a toolkit no newer than the CUDA version that nvidia-smi shows.",
        .with_eft = if_eft_can(
            setup, "For Triton kernels, eft writes PTX of a version that the driver takes." RUN_WITH_EFT)};
}

Finding gpu_too_old(const Setup *setup, int sm) {
    Finding finding = {.cause = CAUSE_GPU_TOO_OLD};
    finding.with_eft =
        if_eft_can(setup, "eft compiles for every GPU from sm_50, and emulates what it lacks." RUN_WITH_EFT);
    if (sm < 70) {
        finding.explanation = SAY("Triton needs a GPU of sm_70 or newer, and sm_80 from release 3.3%s.",
                                  sm ? SAY("; this one is sm_%d", sm) : "");
        finding.fix = "Use a GPU of sm_70 or newer, or a code path that does not need Triton.";
        return finding;
    }
    finding.explanation =
        SAY("This GPU is sm_%d. Triton supports only sm_80 and newer from release 3.3. On older GPUs simple "
            "kernels still compile, but others fail, and since 3.3 tl.dot gets no tensor cores.",
            sm);
    finding.fix = setup->triton >= 303
                      ? "Use a GPU of sm_80 or newer, or go back to Triton 3.2 with torch 2.6."
                      : "Use a GPU of sm_80 or newer, or a code path that does not need Triton.";
    return finding;
}

static const char *fix_for_new_gpu(const Setup *setup, int sm) {
    int triton = first_triton_for(sm);
    int cuda = first_cuda_for(sm);
    const char *which_ptxas = cuda ? SAY("of CUDA %s or newer", dotted(setup, cuda)) : "that knows this GPU";
    const char *setting = SAY("%s to a ptxas %s", ptxas_variable(setup, sm >= 100), which_ptxas);
    if (triton && setup->triton >= triton)
        return SAY("This Triton's own ptxas knows the GPU, so another is in use: remove any second copy of "
                   "Triton, and unset or set %s.",
                   setting);

    const char *upgrade = triton ? SAY("Triton %s or newer", dotted(setup, triton)) : "the newest Triton";
    bool is_ptxas_enough = !setup->triton || setup->triton >= 303 || sm < 100;
    if (is_ptxas_enough)
        return SAY("Install %s with the torch that brings it, or set %s.", upgrade, setting);
    return SAY("Install %s with the torch that brings it.", upgrade);
}

Finding gpu_too_new(const Setup *setup, int sm) {
    return (Finding){
        .cause = CAUSE_GPU_TOO_NEW,
        .explanation =
            SAY("Triton compiles for exactly the GPU that it finds, and this Triton or its ptxas is "
                "older than %s.",
                sm ? SAY("sm_%d", sm) : "the GPU"),
        .fix = fix_for_new_gpu(setup, sm),
        .with_eft = "eft gives a GPU that it does not know the nearest older target, which the driver "
                    "translates." RUN_WITH_EFT};
}

Finding dtype_unsupported(const Setup *setup) {
    bool is_fp8 = saw(setup, SAW_MISSING_FP8);
    return (Finding){
        .cause = CAUSE_DTYPE_UNSUPPORTED,
        .explanation = is_fp8 ? "The kernel uses an fp8 type for which Triton needs sm_89 or newer."
                              : "The kernel uses bfloat16, for which Triton needs sm_80 or newer.",
        .fix =
            is_fp8
                ? "Use float16, or bfloat16 from sm_80, in place of fp8."
                : "Use float16 or float32 in place of bfloat16, in autocast and when loading a checkpoint.",
        .with_eft = if_eft_can(setup, "eft emulates bf16 and fp8 where the GPU lacks them." RUN_WITH_EFT)};
}

static const char *torch_build_for(int sm) {
    if (sm >= 100)
        return "for CUDA 12.8 or newer";
    return sm && sm < 75 ? "for CUDA 12.6 or older" : "that has it";
}

Finding binary_lacks_gpu(const Setup *setup) {
    int sm = setup->newest_sm >= 100 ? setup->newest_sm : setup->oldest_sm;
    return (Finding){
        .cause = CAUSE_BINARY_LACKS_GPU,
        .explanation = SAY("torch or a compiled extension was built for a list of GPUs that leaves out %s.",
                           sm ? SAY("sm_%d", sm) : "this one"),
        .fix = SAY("If torch.cuda.get_arch_list() lacks the GPU, install a build of torch %s. "
                   "Otherwise rebuild the extension "
                   "from source%s.",
                   torch_build_for(sm),
                   sm ? SAY(" with TORCH_CUDA_ARCH_LIST=%d.%d", sm / 10, sm % 10) : " on this machine"),
        .with_eft = "eft compiles Triton kernels for the GPU at hand, but does not replace the code in "
                    "torch or an extension."};
}

Finding wrong_current_device(const Setup *setup) {
    return (Finding){
        .cause = CAUSE_WRONG_CURRENT_DEVICE,
        .explanation =
            "Triton launches on the current GPU, which is cuda:0 unless it was set, and not on the "
            "GPU that holds "
            "the tensors.",
        .fix = "Call torch.cuda.set_device(x.device) first, or wrap the call in `with "
               "torch.cuda.device(x.device):`.",
        .with_eft = if_eft_can(setup, "eft launches on the GPU that holds the arguments." RUN_WITH_EFT)};
}

Finding tensor_as_scalar(const Setup *setup) {
    (void)setup;
    return (Finding){
        .cause = CAUSE_TENSOR_AS_SCALAR,
        .explanation =
            "A tensor was passed where the kernel expects a number, so it arrived as a pointer. Under "
            "torch.jit.trace, and the FLOP counters built on it, every size is a tensor.",
        .fix = "Pass sizes as int(...), and do not run the layer under torch.jit.trace or a FLOP counter.",
        .with_eft = "eft takes traced sizes as numbers, and names the parameter of any other such "
                    "tensor." RUN_WITH_EFT};
}

Finding libcuda_not_found(const Setup *setup) {
    (void)setup;
    return (Finding){
        .cause = CAUSE_LIBCUDA_NOT_FOUND,
        .explanation =
            "Triton links a launcher against the driver's library, libcuda.so, and cannot find it.",
        .fix = "If `ldconfig -p` lists libcuda.so.1, put a link to it named libcuda.so in a folder, and name "
               "that "
               "in "
               "TRITON_LIBCUDA_PATH and LIBRARY_PATH. If not, run ldconfig, install the driver, or start the "
               "container with --gpus all.",
        .with_eft =
            "eft links nothing, and needs only libcuda.so.1 on the library path or named in EFT_LIBCUDA."};
}

Finding ldconfig_not_found(const Setup *setup) {
    (void)setup;
    return (Finding){
        .cause = CAUSE_LIBCUDA_NOT_FOUND,
        .explanation = "Triton runs ldconfig to find the driver's library, and cannot find ldconfig itself.",
        .fix = "Add /usr/sbin and /sbin to the PATH of the process, or name the folder of libcuda.so in "
               "TRITON_LIBCUDA_PATH.",
        .with_eft = "eft runs no other program to find the driver." RUN_WITH_EFT};
}

Finding toolchain_missing(const Setup *setup) {
    bool lacks_headers = saw(setup, SAW_NO_HEADERS);
    bool lacks_compiler = saw(setup, SAW_NO_COMPILER);
    const char *headers = "Python's headers (apt install python3-dev, for the Python in use)";
    const char *compiler = "a C compiler (apt install build-essential, or name one in CC)";
    const char *lacking = lacks_headers ? headers : compiler;
    return (Finding){
        .cause = CAUSE_HOST_TOOLCHAIN_MISSING,
        .explanation = "Triton builds a launcher in C when a kernel first runs, which takes a C compiler and "
                       "Python's headers.",
        .fix = lacks_headers == lacks_compiler ? SAY("Install %s and %s.", compiler, headers)
                                               : SAY("Install %s.", lacking),
        .with_eft = "Once installed, eft needs no compiler or headers." RUN_WITH_EFT};
}

Finding extension_mismatch(const Setup *setup) {
    const char *torch = setup->facts->torch.text;
    return (Finding){
        .cause = CAUSE_EXTENSION_ABI_MISMATCH,
        .explanation = SAY("A compiled extension was built against another torch%s or another C++ ABI, so it "
                           "cannot be loaded.",
                           torch ? SAY(" than %s", torch) : ""),
        .fix = "Install the extension's wheel for this torch, CUDA and C++ ABI, or rebuild it. For "
               "Mamba: MAMBA_FORCE_BUILD=TRUE "
               "CAUSAL_CONV1D_FORCE_BUILD=TRUE pip install --force-reinstall --no-deps --no-cache-dir "
               "--no-build-isolation "
               "mamba-ssm causal-conv1d",
        .with_eft = "eft does not link against torch and its own Mamba2 needs no extension, but it cannot "
                    "mend another package's."};
}

Finding torch_triton_mismatch(const Setup *setup) {
    const Observations *facts = setup->facts;
    int wanted = triton_of_torch(facts->torch.number);
    return (Finding){
        .cause = CAUSE_TORCH_TRITON_MISMATCH,
        .explanation =
            SAY("torch.compile uses Triton's internals, so each torch works with one release of Triton%s.",
                wanted ? SAY("; torch %s needs %s", facts->torch.text, dotted(setup, wanted)) : ""),
        .fix = wanted ? SAY("pip install 'triton==%s.*', or install the torch that goes with this Triton.",
                            dotted(setup, wanted))
                      : "Reinstall torch, and let it choose the version of Triton.",
        .with_eft = "eft runs Triton kernels under any torch, and keeps torch.compile away from Triton's "
                    "internals." RUN_WITH_EFT};
}

Finding shared_memory_exceeded(const Setup *setup) {
    const Observations *facts = setup->facts;
    return (Finding){
        .cause = CAUSE_SHARED_MEMORY_EXCEEDED,
        .explanation = SAY(
            "The kernel needs more shared memory for each block than this GPU has%s. That is on the chip, so "
            "free GPU "
            "memory does not help.",
            facts->shared_wanted && facts->shared_limit
                ? SAY(": %d bytes, against %d", facts->shared_wanted, facts->shared_limit)
                : ""),
        .fix =
            "Use smaller blocks or a lower num_stages; in Mamba2, a smaller chunk_size, headdim or d_state.",
        .with_eft = "eft drops pipeline stages and splits dots to make a kernel fit." RUN_WITH_EFT};
}

Finding cache_unusable(const Setup *setup) {
    (void)setup;
    return (Finding){
        .cause = CAUSE_CACHE_UNUSABLE,
        .explanation =
            "Triton cannot run without its cache folder, which is not writable, is full, or is shared by "
            "processes over a network filesystem.",
        .fix = "Set TRITON_CACHE_DIR to an empty, writable folder on a local disk, one for each job or rank.",
        .with_eft = "eft treats any trouble with its cache as a miss." RUN_WITH_EFT};
}

Finding cache_not_executable(const Setup *setup) {
    (void)setup;
    return (Finding){
        .cause = CAUSE_CACHE_UNUSABLE,
        .explanation = "Triton loads libraries from its cache folder, which a noexec mount does not allow.",
        .fix = "Set TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR to folders on a mount that allows "
               "execution.",
        .with_eft = "eft loads no library from its cache." RUN_WITH_EFT};
}

static const char *ask_for_setup(const Setup *setup) {
    const char *missing[] = {setup->oldest_sm ? NULL : "the GPU's model",
                             setup->driver_cuda ? NULL : "the driver's version",
                             setup->facts->torch.number ? NULL : "torch's version",
                             setup->facts->triton.number ? NULL : "Triton's version"};
    Text text = {.compiler = setup->compiler};
    for (int i = 0; i < COUNT_OF(missing); i++)
        if (missing[i])
            append_format(&text, "%s%s", text.length ? ", " : "", missing[i]);
    return text.length ? SAY("Add the output of `python -m torch.utils.collect_env`, for %s.", text.bytes)
                       : NULL;
}

static Finding healthy_machine(const Setup *setup) {
    Finding finding = {.cause = CAUSE_HEALTHY,
                       .explanation = "Nothing on this machine shows a fault.",
                       .fix = "None.",
                       .with_eft = "Kernels run on every device.",
                       .decided_by = "The self-test of each device, and Python's own answers."};
    if (!setup->oldest_sm) {
        finding.explanation = SAY("%s It has no NVIDIA GPU, which Triton needs.", finding.explanation);
        finding.with_eft = "Kernels run on the CPU.";
    }
    return finding;
}

Finding healthy(const Setup *setup) {
    if (setup->facts->is_live)
        return healthy_machine(setup);
    Finding finding = {.cause = CAUSE_HEALTHY,
                       .explanation = "Nothing in the text shows a fault.",
                       .fix = "None.",
                       .with_eft = "`eft doctor`, run on that machine, also tests each device.",
                       .question = ask_for_setup(setup)};
    if (setup->facts->may_mix_machines || setup->facts->has_other_machines)
        finding.question = "Which machine is meant? The text describes several; give one at a time.";
    if (!finding.question)
        finding.decided_by = "The GPU, the driver, torch and Triton, which all go together.";
    return finding;
}

/* Symptoms that are understood, or are left when their usual cause has been ruled out. */
static const struct {
    Symptom symptom;
    const char *explanation, *fix;
    const char *with_eft; /* Where eft is known to help. */
} remarks[] = {
    {.symptom = SAW_BROKEN_DRIVER,
     .explanation =
         "The driver's library and its kernel module do not work together, so nothing can use the GPU.",
     .fix = "Reboot, take any cuda-compat folder off the library path, or reinstall the driver."},
    {.symptom = SAW_NO_JIT,
     .explanation = "The driver cannot assemble PTX, since its JIT library is missing or switched off.",
     .fix = "Install libnvidia-ptxjitcompiler.so.1 and unset CUDA_DISABLE_PTX_JIT. For eft, EFT_PTXAS can "
            "name a "
            "ptxas instead."},
    {SAW_UNKNOWN_PTXAS, "This Triton is older than the ptxas that it found, and does not know its version.",
     "Update Triton, unset TRITON_PTXAS_PATH, or point it at an older ptxas.",
     "eft needs no ptxas." RUN_WITH_EFT},
    {SAW_MISSING_EXTENSION,
     "One of Mamba's CUDA extensions, causal_conv1d or selective_scan_cuda, is missing or is not the release "
     "that "
     "mamba_ssm expects. mamba_ssm passes over the failed import, and fails when it calls the function.",
     "Run `python -c 'import causal_conv1d.cpp_functions, selective_scan_cuda'` to see why, then install "
     "causal-conv1d and mamba-ssm together, with --no-build-isolation.",
     "The drop-in supplies both extensions." RUN_WITH_EFT},
    {.symptom = SAW_EMPTY_TRITON,
     .explanation = "What Python imports as triton lacks what every release has, so it is probably a folder "
                    "of that name or "
                    "a "
                    "damaged installation.",
     .fix = "Print triton.__path__. Rename that folder if it is yours, or else reinstall Triton."},
    {SAW_MISSING_API,
     "The program uses a part of Triton that this release lacks. It was probably written for a newer Triton, "
     "or "
     "else for an older one that still had it.",
     "Install the Triton that the program asks for, with the torch that brings it.",
     "eft has the API of recent releases of Triton, under any torch." RUN_WITH_EFT},
    {.symptom = SAW_OLD_TOOLKIT,
     .explanation = "A build with nvcc names a GPU that this CUDA toolkit or this torch does not know.",
     .fix = "Use a toolkit and a torch that know the GPU, or take it out of TORCH_CUDA_ARCH_LIST."},
    {.symptom = SAW_FULL_GPU,
     .explanation = "The GPU's memory is full, which is no fault of the setup.",
     .fix = "Use a smaller batch, or end other processes on the GPU."},
    {.symptom = SAW_INVALID_IMAGE,
     .explanation = "This usually means that the driver is too old for Triton's ptxas, but this driver seems "
                    "new enough.",
     .fix = "Delete ~/.triton/cache, unset TRITON_PTXAS_PATH, and check that no older libcuda.so.1 is on the "
            "library path."},
    {.symptom = SAW_FOREIGN_POINTER,
     .explanation = "A tensor that was passed to the kernel is probably on the CPU.",
     .fix = "Move every argument to the GPU."},
    {.symptom = SAW_ILLEGAL_ACCESS,
     .explanation =
         "A kernel reached outside its tensors, as from a missing mask or a 32-bit offset that wrapped.",
     .fix = "Run it with `EFT_CHECK=1 python -m eft`, which names the line of the access."},
    {.symptom = SAW_MISSING_INTERNALS,
     .explanation =
         "This Triton is the one that torch asks for, so another package expects an older or a newer Triton.",
     .fix =
         "Update the package in the traceback's last frame, or reinstall Triton if two copies were mixed."},
};

/* eft's own errors end with a hint wherever it knows the fix. */
static Finding unusable_device(const Setup *setup) {
    static const char mark[] = "\nhint: ";
    const char *fault = setup->facts->eft_fault;
    const char *hint = strstr(fault, mark);
    const char *with_eft = "eft cannot use the device until then.";
    if (!hint)
        return (Finding){.cause = CAUSE_UNKNOWN,
                         .explanation = fault,
                         .fix = "Check the driver's installation, then run `eft doctor` again.",
                         .with_eft = with_eft,
                         .question = "Does `nvidia-smi` work, and what does it show?"};
    const char *fix = hint + strlen(mark);
    return (Finding){.cause = CAUSE_UNKNOWN,
                     .explanation = SAY("%.*s", (int)(hint - fault), fault),
                     .fix = SAY("%c%s.", toupper(*fix), fix + 1),
                     .with_eft = with_eft,
                     .decided_by = "eft's own attempt to use the device."};
}

bool has_remark(const Setup *setup) {
    for (int i = 0; i < COUNT_OF(remarks); i++)
        if (saw(setup, remarks[i].symptom))
            return true;
    return false;
}

static const char *ask_for_more(const Setup *setup) {
    const char *for_error = "Add the whole error message, with its traceback.";
    const char *for_setup = ask_for_setup(setup);
    if (!for_setup)
        return for_error;
    return setup->facts->has_error || setup->facts->is_live ? for_setup : SAY("%s %s", for_error, for_setup);
}

Finding unknown(const Setup *setup) {
    if (setup->facts->eft_fault)
        return unusable_device(setup);
    Finding finding = {.cause = CAUSE_UNKNOWN,
                       .explanation = "This shows no cause that eft doctor knows.",
                       .fix = "Run `eft doctor` with no file on the machine that fails.",
                       .with_eft =
                           "Running the program with `python -m eft` tells whether Triton is at fault.",
                       .question = ask_for_more(setup)};
    for (int i = 0; i < COUNT_OF(remarks); i++) {
        if (!saw(setup, remarks[i].symptom))
            continue;
        finding.explanation = remarks[i].explanation;
        finding.fix = remarks[i].fix;
        if (remarks[i].with_eft)
            finding.with_eft = if_eft_can(setup, remarks[i].with_eft);
        break;
    }
    return finding;
}

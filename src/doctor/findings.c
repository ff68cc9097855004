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

static bool saw(const Setup *setup, Symptom symptom) {
    return setup->facts->symptoms[symptom];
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

Finding driver_behind_ptxas(const Setup *setup) {
    int ptxas = setup->ptxas ? setup->ptxas : setup->driver_cuda >= 1200 ? 1300 : 1200;
    return (Finding){
        CAUSE_DRIVER_TOO_OLD,
        SAY("Triton assembles kernels with its own ptxas, from CUDA %s, whatever torch and nvcc were built "
            "for. A "
            "driver from an older major version of CUDA%s refuses the result, while torch's own kernels "
            "still run.",
            setup->ptxas ? dotted(setup, ptxas) : SAY("%d", ptxas / 100),
            setup->driver_cuda ? SAY(", as this one for %s is,", dotted(setup, setup->driver_cuda)) : ""),
        SAY("Install %s. Or set %s to the ptxas of CUDA %d (pip install nvidia-cuda-nvcc-cu%d) and delete "
            "~/.triton/cache.",
            driver_for(setup, ptxas),
            setup->triton >= 306 && ptxas >= 1300 ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH",
            ptxas / 100 - 1, ptxas / 100 - 1),
        if_eft_can(setup,
                   "eft brings no ptxas: it gives the driver PTX of a version that it takes." RUN_WITH_EFT)};
}

Finding driver_behind_torch(const Setup *setup) {
    int cuda = setup->facts->torch_cuda.number;
    return (Finding){
        CAUSE_DRIVER_TOO_OLD,
        "torch is built for a newer major version of CUDA than the driver serves, so it cannot use the GPU.",
        SAY("Install %s, or a build of torch for the CUDA version that nvidia-smi shows.",
            cuda ? driver_for(setup, cuda) : "a newer driver"),
        "eft does not replace torch's own kernels, so this needs the fix too."};
}

Finding driver_behind_launcher(const Setup *setup) {
    return (Finding){CAUSE_DRIVER_TOO_OLD,
                     "This Triton calls functions that only drivers for CUDA 12 or later all have.",
                     SAY("Install %s, or an older torch with its Triton.", driver_for(setup, 1200)),
                     if_eft_can(setup, "eft calls only the functions that the driver has." RUN_WITH_EFT)};
}

Finding ptx_too_new(const Setup *setup) {
    return (Finding){
        CAUSE_PTX_VERSION_TOO_NEW,
        "The PTX declares a newer .version than the ptxas or the driver that has to assemble it knows. "
        "Unlike a cubin, "
        "PTX is not compatible across minor versions of CUDA.",
        "If ptxas complained, unset TRITON_PTXAS_PATH or point it at a newer ptxas. If the driver did, "
        "update it, or "
        "rebuild with a toolkit no newer than the CUDA version that nvidia-smi shows.",
        if_eft_can(setup,
                   "For Triton kernels, eft writes PTX of a version that the driver takes." RUN_WITH_EFT)};
}

Finding gpu_too_old(const Setup *setup, int sm) {
    bool is_borderline = sm >= 70;
    return (Finding){
        CAUSE_GPU_TOO_OLD,
        is_borderline
            ? SAY("This GPU is sm_%d. Triton supports only sm_80 and newer from release 3.3. On older GPUs "
                  "simple kernels still compile, but others fail, and since 3.3 tl.dot gets no tensor cores.",
                  sm)
            : SAY("Triton needs a GPU of sm_70 or newer, and sm_80 from release 3.3%s.",
                  sm ? SAY("; this one is sm_%d", sm) : ""),
        is_borderline && setup->triton >= 303
            ? "Use a GPU of sm_80 or newer, or go back to Triton 3.2 with torch 2.6."
            : SAY("Use a GPU of sm_%d or newer, or a code path that does not need Triton.",
                  is_borderline ? 80 : 70),
        if_eft_can(setup, "eft compiles for every GPU from sm_50, and emulates what it lacks." RUN_WITH_EFT)};
}

Finding gpu_too_new(const Setup *setup, int sm) {
    int triton = first_triton_for(sm), cuda = first_cuda_for(sm);
    const char *variable =
        setup->triton >= 306 && sm >= 100 ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH";
    const char *ptxas = SAY("%s to a ptxas %s", variable,
                            cuda ? SAY("of CUDA %s or newer", dotted(setup, cuda)) : "that knows this GPU");
    const char *upgrade = triton ? SAY("Triton %s or newer", dotted(setup, triton)) : "the newest Triton";
    bool is_ptxas_enough = !setup->triton || setup->triton >= 303 || sm < 100;
    return (Finding){CAUSE_GPU_TOO_NEW,
                     SAY("Triton compiles for exactly the GPU that it finds, and this Triton or its ptxas is "
                         "older than %s.",
                         sm ? SAY("sm_%d", sm) : "the GPU"),
                     triton && setup->triton >= triton
                         ? SAY("This Triton's own ptxas knows the GPU, so another is in use: remove any "
                               "second copy of Triton, and unset or set %s.",
                               ptxas)
                     : is_ptxas_enough
                         ? SAY("Install %s with the torch that brings it, or set %s.", upgrade, ptxas)
                         : SAY("Install %s with the torch that brings it.", upgrade),
                     "eft gives a GPU that it does not know the nearest older target, which the driver "
                     "translates." RUN_WITH_EFT};
}

Finding dtype_unsupported(const Setup *setup) {
    bool is_fp8 = saw(setup, SAW_MISSING_FP8);
    return (Finding){
        CAUSE_DTYPE_UNSUPPORTED,
        is_fp8 ? "The kernel uses an fp8 type for which Triton needs sm_89 or newer."
               : "The kernel uses bfloat16, for which Triton needs sm_80 or newer.",
        is_fp8 ? "Use float16, or bfloat16 from sm_80, in place of fp8."
               : "Use float16 or float32 in place of bfloat16, in autocast and when loading a checkpoint.",
        if_eft_can(setup, "eft emulates bf16 and fp8 where the GPU lacks them." RUN_WITH_EFT)};
}

Finding binary_lacks_gpu(const Setup *setup) {
    int sm = setup->newest_sm >= 100 ? setup->newest_sm : setup->oldest_sm;
    return (Finding){CAUSE_BINARY_LACKS_GPU,
                     SAY("torch or a compiled extension was built for a list of GPUs that leaves out %s.",
                         sm ? SAY("sm_%d", sm) : "this one"),
                     SAY("If torch.cuda.get_arch_list() lacks the GPU, install a build of torch %s. "
                         "Otherwise rebuild the extension "
                         "from source%s.",
                         sm >= 100       ? "for CUDA 12.8 or newer"
                         : sm && sm < 75 ? "for CUDA 12.6 or older"
                                         : "that has it",
                         sm ? SAY(" with TORCH_CUDA_ARCH_LIST=%d.%d", sm / 10, sm % 10) : " on this machine"),
                     "eft compiles Triton kernels for the GPU at hand, but does not replace the code in "
                     "torch or an extension."};
}

Finding wrong_current_device(const Setup *setup) {
    return (Finding){CAUSE_WRONG_CURRENT_DEVICE,
                     "Triton launches on the current GPU, which is cuda:0 unless it was set, and not on the "
                     "GPU that holds "
                     "the tensors.",
                     "Call torch.cuda.set_device(x.device) first, or wrap the call in `with "
                     "torch.cuda.device(x.device):`.",
                     if_eft_can(setup, "eft launches on the GPU that holds the arguments." RUN_WITH_EFT)};
}

Finding tensor_as_scalar(const Setup *setup) {
    (void)setup;
    return (Finding){
        CAUSE_TENSOR_AS_SCALAR,
        "A tensor was passed where the kernel expects a number, so it arrived as a pointer. Under "
        "torch.jit.trace, and the FLOP counters built on it, every size is a tensor.",
        "Pass sizes as int(...), and do not run the layer under torch.jit.trace or a FLOP counter.",
        "eft takes traced sizes as numbers, and names the parameter of any other such tensor." RUN_WITH_EFT};
}

Finding libcuda_not_found(const Setup *setup) {
    (void)setup;
    return (Finding){
        CAUSE_LIBCUDA_NOT_FOUND,
        "Triton links a launcher against the driver's library, libcuda.so, and cannot find it.",
        "If `ldconfig -p` lists libcuda.so.1, put a link to it named libcuda.so in a folder, and name that "
        "in "
        "TRITON_LIBCUDA_PATH and LIBRARY_PATH. If not, run ldconfig, install the driver, or start the "
        "container with --gpus all.",
        "eft links nothing, and needs only libcuda.so.1 on the library path or named in EFT_LIBCUDA."};
}

Finding toolchain_missing(const Setup *setup) {
    bool lacks_headers = saw(setup, SAW_NO_HEADERS), lacks_compiler = saw(setup, SAW_NO_COMPILER);
    const char *headers = "Python's headers (apt install python3-dev, for the Python in use)",
               *compiler = "a C compiler (apt install build-essential, or name one in CC)";
    return (Finding){CAUSE_HOST_TOOLCHAIN_MISSING,
                     "Triton builds a launcher in C when a kernel first runs, which takes a C compiler and "
                     "Python's headers.",
                     lacks_headers == lacks_compiler ? SAY("Install %s and %s.", compiler, headers)
                                                     : SAY("Install %s.", lacks_headers ? headers : compiler),
                     "Once installed, eft needs no compiler or headers." RUN_WITH_EFT};
}

Finding extension_mismatch(const Setup *setup) {
    const char *torch = setup->facts->torch.text;
    return (Finding){CAUSE_EXTENSION_ABI_MISMATCH,
                     SAY("A compiled extension was built against another torch%s or another C++ ABI, so it "
                         "cannot be loaded.",
                         torch ? SAY(" than %s", torch) : ""),
                     "Install the extension's wheel for this torch, CUDA and C++ ABI, or rebuild it. For "
                     "Mamba: MAMBA_FORCE_BUILD=TRUE "
                     "CAUSAL_CONV1D_FORCE_BUILD=TRUE pip install --force-reinstall --no-deps --no-cache-dir "
                     "--no-build-isolation "
                     "mamba-ssm causal-conv1d",
                     "eft does not link against torch and its own Mamba2 needs no extension, but it cannot "
                     "mend another package's."};
}

Finding torch_triton_mismatch(const Setup *setup) {
    const Facts *facts = setup->facts;
    int wanted = triton_of_torch(facts->torch.number);
    return (Finding){
        CAUSE_TORCH_TRITON_MISMATCH,
        SAY("torch.compile uses Triton's internals, so each torch works with one release of Triton%s.",
            wanted ? SAY("; torch %s needs %s", facts->torch.text, dotted(setup, wanted)) : ""),
        wanted ? SAY("pip install 'triton==%s.*', or install the torch that goes with this Triton.",
                     dotted(setup, wanted))
               : "Reinstall torch, and let it choose the version of Triton.",
        "eft runs Triton kernels under any torch, and keeps torch.compile away from Triton's "
        "internals." RUN_WITH_EFT};
}

Finding shared_memory_exceeded(const Setup *setup) {
    const Facts *facts = setup->facts;
    return (Finding){
        CAUSE_SHARED_MEMORY_EXCEEDED,
        SAY("The kernel needs more shared memory for each block than this GPU has%s. That is on the chip, so "
            "free GPU "
            "memory does not help.",
            facts->shared_wanted && facts->shared_limit
                ? SAY(": %d bytes, against %d", facts->shared_wanted, facts->shared_limit)
                : ""),
        "Use smaller blocks or a lower num_stages; in Mamba2, a smaller chunk_size, headdim or d_state.",
        "eft drops pipeline stages and splits dots to make a kernel fit." RUN_WITH_EFT};
}

Finding cache_unusable(const Setup *setup) {
    (void)setup;
    return (Finding){
        CAUSE_CACHE_UNUSABLE,
        "Triton cannot run without its cache folder, which is not writable, is full, or is shared by "
        "processes over a network filesystem.",
        "Set TRITON_CACHE_DIR to an empty, writable folder on a local disk, one for each job or rank.",
        "eft treats any trouble with its cache as a miss." RUN_WITH_EFT};
}

static const char *ask_for_setup(const Setup *setup) {
    const char *missing[] = {setup->oldest_sm ? NULL : "the GPU's model",
                             setup->driver_cuda ? NULL : "the driver's version",
                             setup->facts->torch.number ? NULL : "torch's version",
                             setup->facts->triton.number ? NULL : "Triton's version"};
    Text text = {setup->compiler};
    for (int i = 0; i < COUNT_OF(missing); i++)
        if (missing[i])
            append_format(&text, "%s%s", text.length ? ", " : "", missing[i]);
    return text.length ? SAY("Add the output of `python -m torch.utils.collect_env`, for %s.", text.bytes)
                       : NULL;
}

Finding healthy(const Setup *setup) {
    if (setup->facts->is_live)
        return (Finding){
            CAUSE_HEALTHY,
            setup->oldest_sm
                ? "Nothing on this machine shows a fault."
                : "Nothing on this machine shows a fault. It has no NVIDIA GPU, which Triton needs.",
            "None.", setup->oldest_sm ? "Kernels run on every device." : "Kernels run on the CPU."};
    return (Finding){CAUSE_HEALTHY, "Nothing in the text shows a fault.", "None.",
                     "`eft doctor`, run on that machine, also tests each device.", ask_for_setup(setup)};
}

/* Symptoms that are understood, or are left when their usual cause has been ruled out. */
static const struct {
    Symptom symptom;
    const char *explanation, *fix;
} remarks[] = {
    {SAW_BROKEN_DRIVER,
     "The driver's library and its kernel module do not work together, so nothing can use the GPU.",
     "Reboot, take any cuda-compat folder off the library path, or reinstall the driver."},
    {SAW_NO_JIT, "The driver cannot assemble PTX, since its JIT library is missing or switched off.",
     "Install libnvidia-ptxjitcompiler.so.1 and unset CUDA_DISABLE_PTX_JIT. For eft, EFT_PTXAS can name a "
     "ptxas instead."},
    {SAW_UNKNOWN_PTXAS, "This Triton is older than the ptxas that it found, and does not know its version.",
     "Unset TRITON_PTXAS_PATH, point it at an older ptxas, or update Triton."},
    {SAW_FULL_GPU, "The GPU's memory is full, which is no fault of the setup.",
     "Use a smaller batch, or end other processes on the GPU."},
    {SAW_INVALID_IMAGE,
     "This usually means that the driver is too old for Triton's ptxas, but this driver is new enough.",
     "Delete ~/.triton/cache, unset TRITON_PTXAS_PATH, and check that no older libcuda.so.1 is on the "
     "library path."},
    {SAW_FOREIGN_POINTER, "A tensor that was passed to the kernel is on the CPU.",
     "Move every argument to the GPU."},
    {SAW_ILLEGAL_ACCESS,
     "A kernel reached outside its tensors, as from a missing mask or a 32-bit offset that wrapped.",
     "Run it with `EFT_CHECK=1 python -m eft`, which names the line of the access."},
    {SAW_MISSING_INTERNALS,
     "This Triton is the one that torch asks for, so another package expects a different one.",
     "Update the package in the traceback's last frame, or reinstall Triton if two copies were mixed."},
};

/* eft's own errors end with a hint wherever it knows the fix. */
static Finding unusable_device(const Setup *setup) {
    static const char mark[] = "\nhint: ";
    const char *fault = setup->facts->eft_fault, *hint = strstr(fault, mark);
    const char *with_eft = "eft cannot use the device until then.";
    if (!hint)
        return (Finding){CAUSE_UNKNOWN, fault,
                         "Check the driver's installation, then run `eft doctor` again.", with_eft,
                         "Does `nvidia-smi` work, and what does it show?"};
    const char *fix = hint + strlen(mark);
    return (Finding){CAUSE_UNKNOWN, SAY("%.*s", (int)(hint - fault), fault),
                     SAY("%c%s.", toupper(*fix), fix + 1), with_eft};
}

Finding unknown(const Setup *setup) {
    const Facts *facts = setup->facts;
    if (facts->eft_fault)
        return unusable_device(setup);
    Finding finding = {CAUSE_UNKNOWN, "This shows no cause that eft doctor knows.",
                       "Run `eft doctor` with no file on the machine that fails.",
                       "Running the program with `python -m eft` tells whether Triton is at fault.",
                       ask_for_setup(setup)};
    if (!finding.question || (!facts->has_error && !facts->is_live))
        finding.question = SAY("Add the whole error message, with its traceback.%s%s",
                               finding.question ? " " : "", finding.question ? finding.question : "");
    for (int i = COUNT_OF(remarks) - 1; i >= 0; i--)
        if (saw(setup, remarks[i].symptom)) {
            finding.explanation = remarks[i].explanation;
            finding.fix = remarks[i].fix;
        }
    return finding;
}

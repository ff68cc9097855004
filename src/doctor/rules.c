#include "doctor/rules.h"

#include "base/bits.h"
#include "doctor/releases.h"

#define ASK_DRIVER "Which driver is installed? Check `nvidia-smi`."
#define ASK_GPU "Which GPU does the program run on? Check `nvidia-smi`."
#define ASK_VERSIONS "Which versions of torch and Triton are installed? Check `pip list`."
#define ASK_DEVICE "Which device are the tensors on? Print x.device and torch.cuda.current_device()."
#define ASK_LIBCUDA "Which libcuda is loaded? Check `ldconfig -p` and LD_LIBRARY_PATH."
#define ASK_ERROR "Does a small Triton kernel fail, and with what error?"
#define ASK_MACHINE \
    "Which machine fails? The text describes several; give that one's `nvidia-smi` and `pip list`."

static const Finding nothing = {.cause = CAUSE_UNKNOWN};

static Finding likely(Finding finding, const char *question) {
    finding.question = question;
    return finding;
}

/* For a fact that is in the error itself, whichever machine printed it. */
static Finding confirmed_by_error(Finding finding, const char *fact) {
    finding.decided_by = fact;
    return finding;
}

/* For a fact about the machine, which decides nothing while it may be another machine's. */
static Finding confirmed_by_setup(const Setup *setup, Finding finding, const char *fact) {
    if (setup->facts->may_mix_machines)
        return likely(finding, ASK_MACHINE);
    finding.decided_by = fact;
    return finding;
}

static bool is_driver_behind(const Setup *setup, int cuda) {
    return setup->driver_cuda && setup->driver_cuda / 100 < cuda / 100;
}

/* A text that names several kinds of GPU does not say which one ran the program. */
static bool is_gpu_known(const Setup *setup) {
    return setup->oldest_sm && (setup->facts->is_live || setup->oldest_sm == setup->newest_sm);
}

static bool may_gpu_be_below(const Setup *setup, int sm) {
    return setup->oldest_sm && setup->oldest_sm < sm;
}

static bool is_gpu_below(const Setup *setup, int sm) {
    return may_gpu_be_below(setup, sm) && (is_gpu_known(setup) || setup->newest_sm < sm);
}

static bool may_gpu_be_too_old(const Setup *setup) {
    return may_gpu_be_below(setup, oldest_sm_for(setup->triton));
}

static bool may_gpu_be_too_new(const Setup *setup) {
    int sm = setup->newest_sm;
    int cuda = first_cuda_for(sm);
    if (sm >= 100 && setup->triton && setup->triton < 303)
        return true;
    return setup->ptxas && (cuda ? setup->ptxas < cuda : sm > 100 && setup->ptxas < 1303);
}

static bool do_versions_differ(const Observations *facts) {
    int wanted = triton_of_torch(facts->torch.number);
    return wanted && facts->triton.number && facts->triton.number != wanted;
}

/* Judgements that several rules come to. */

/* From sm_70 to sm_75 some kernels compile under any Triton, so there the GPU's age alone decides nothing. */
static Finding judge_old_gpu(const Setup *setup, const char *question) {
    Finding finding = gpu_too_old(setup, setup->oldest_sm);
    if (is_gpu_below(setup, 70))
        return confirmed_by_setup(setup, finding, "The GPU, which is below sm_70.");
    return likely(finding, is_gpu_known(setup) ? question : ASK_GPU);
}

static Finding judge_new_gpu(const Setup *setup) {
    const Observations *facts = setup->facts;
    Finding finding = gpu_too_new(setup, setup->newest_sm);
    if (!is_gpu_known(setup))
        return likely(finding, ASK_GPU);
    if (!facts->triton.number || facts->triton.is_prerelease)
        return likely(finding, ASK_VERSIONS);
    bool may_use_other_ptxas = facts->sets_ptxas_path || facts->ptxas.number;
    if (may_use_other_ptxas && !facts->is_live)
        return likely(finding, "Which ptxas does Triton run? Check TRITON_PTXAS_PATH and its --version.");
    return confirmed_by_setup(setup, finding, "The GPU, and Triton's version, which is from before it.");
}

/* A nightly torch follows Triton's main branch, and the table of releases does not. */
static Finding judge_mismatch(const Setup *setup) {
    const Observations *facts = setup->facts;
    Finding finding = torch_triton_mismatch(setup);
    if (!facts->torch.number || !facts->triton.number)
        return likely(finding, ASK_VERSIONS);
    if (!do_versions_differ(facts) || facts->torch.is_prerelease)
        return likely(finding, "Which Triton does this build of torch ask for? Run `pip check`.");
    if (!facts->is_torch_calling)
        return likely(finding, "Is the traceback's last frame in torch, or in another package?");
    return confirmed_by_setup(setup, finding, "The versions of torch and Triton, which do not go together.");
}

/* Rules for errors. */

static Finding explain_extension(const Setup *setup) {
    if (saw(setup, SAW_FOREIGN_EXTENSION))
        return confirmed_by_error(extension_mismatch(setup),
                                  "The missing symbol, which is torch's or C++'s.");
    if (saw(setup, SAW_UNLOADABLE_EXTENSION))
        return likely(extension_mismatch(setup),
                      "Which torch and CUDA was the extension built for? Was torch "
                      "imported before it?");
    return nothing;
}

static Finding explain_toolchain(const Setup *setup) {
    if (saw(setup, SAW_NO_HEADERS))
        return confirmed_by_error(toolchain_missing(setup), "The missing file, which is Python's header.");
    if (saw(setup, SAW_NO_COMPILER))
        return confirmed_by_error(toolchain_missing(setup),
                                  "What is missing, which is the compiler or a part of it.");
    return nothing;
}

static Finding explain_no_libcuda(const Setup *setup) {
    if (saw(setup, SAW_NO_LDCONFIG))
        return confirmed_by_error(ldconfig_not_found(setup), "The missing program, which is ldconfig.");
    if (saw(setup, SAW_NO_LIBCUDA))
        return confirmed_by_error(libcuda_not_found(setup),
                                  "What is missing, which is libcuda or a basic function of it.");
    return nothing;
}

/* A forgotten tl.load, or an offset that is a float, fails in almost the same words. */
static Finding explain_pointer_operand(const Setup *setup) {
    if (saw(setup, SAW_POINTER_FOR_INTEGER))
        return confirmed_by_error(tensor_as_scalar(setup),
                                  "The operand's type: a pointer to an integer, used as one.");
    if (saw(setup, SAW_POINTER_OPERAND))
        return likely(tensor_as_scalar(setup),
                      "Is that operand meant to be a number, or does the kernel lack a "
                      "tl.load or have an offset that is not an integer?");
    return nothing;
}

static Finding explain_shared_memory(const Setup *setup) {
    if (saw(setup, SAW_SHARED_MEMORY))
        return confirmed_by_error(shared_memory_exceeded(setup),
                                  "The error, which names the GPU's own limit.");
    return nothing;
}

/* Assemblers also forget targets: that of CUDA 13 begins at sm_75. */
static Finding explain_unknown_target(const Setup *setup) {
    if (!saw(setup, SAW_UNKNOWN_TARGET) && !saw(setup, SAW_UNKNOWN_CAPABILITY))
        return nothing;
    int named = setup->facts->named_sm;
    int sm = named ? named : setup->newest_sm;
    Finding finding = sm && sm < 75 ? gpu_too_old(setup, sm) : gpu_too_new(setup, sm);
    bool is_of_this_gpu = !setup->newest_sm || named == setup->newest_sm || named == setup->oldest_sm;
    if (named && is_of_this_gpu)
        return confirmed_by_error(finding, "The target that was refused.");
    if (named)
        return likely(finding,
                      "What asks for that target, which is not this GPU's? Check TORCH_CUDA_ARCH_LIST.");
    if (is_gpu_known(setup) && sm >= 100)
        return confirmed_by_setup(setup, finding, "The GPU, whose capability the compiler refused.");
    return likely(finding, is_gpu_known(setup) ? ASK_VERSIONS : ASK_GPU);
}

static Finding explain_new_ptx(const Setup *setup) {
    if (saw(setup, SAW_NEW_PTX))
        return confirmed_by_error(ptx_too_new(setup),
                                  "The error, which refuses the PTX for its version alone.");
    return nothing;
}

static Finding explain_old_gpu(const Setup *setup) {
    if (!saw(setup, SAW_OLD_GPU) || setup->oldest_sm >= 80)
        return nothing;
    return judge_old_gpu(setup, "Which capability does the message ask for?");
}

/* Libraries also refuse these types on the CPU, or in an operator that nobody has written for them. */
static Finding explain_missing_dtype(const Setup *setup) {
    bool is_fp8 = saw(setup, SAW_MISSING_FP8);
    if (!is_fp8 && !saw(setup, SAW_MISSING_BF16))
        return nothing;
    if (may_gpu_be_below(setup, 70)) /* Another dtype would not help. */
        return judge_old_gpu(setup, ASK_GPU);
    Finding finding = dtype_unsupported(setup);
    int stated = setup->facts->needed_sm;
    int needed = larger(stated, is_fp8 ? 89 : 80);
    if (setup->oldest_sm >= larger(needed, is_fp8 ? 90 : 80))
        return nothing;
    if (stated && setup->oldest_sm < needed)
        return confirmed_by_error(finding, "The error, which says that the target lacks the type.");
    if (is_gpu_below(setup, needed))
        return confirmed_by_setup(setup, finding, "The GPU, which lacks the type.");
    return likely(finding, is_gpu_known(setup) ? ASK_VERSIONS : ASK_GPU);
}

/* Every Triton since 2.0 brings a ptxas of CUDA 12 or later. */
static Finding judge_driver_behind_ptxas(const Setup *setup) {
    const Observations *facts = setup->facts;
    Finding finding = driver_behind_ptxas(setup);
    if (facts->is_of_other_library || (setup->triton && setup->triton < 200))
        return likely(finding, "Which CUDA built the kernel that was refused?");
    if (facts->sets_ptxas_path && !facts->ptxas.number)
        return likely(finding, "Which release is the ptxas in TRITON_PTXAS_PATH? Run it with --version.");
    bool rests_on_second_ptxas = !facts->ptxas.number && setup->driver_cuda >= 1200;
    if (rests_on_second_ptxas && (!is_gpu_known(setup) || !facts->triton.number))
        return likely(finding, facts->triton.number ? ASK_GPU : ASK_VERSIONS);
    return confirmed_by_setup(setup, finding, "The driver's version, which is older than Triton's ptxas.");
}

static Finding explain_invalid_image(const Setup *setup) {
    if (!saw(setup, SAW_INVALID_IMAGE))
        return nothing;
    int ptxas = setup->ptxas ? setup->ptxas : 1200;
    if (is_driver_behind(setup, ptxas))
        return judge_driver_behind_ptxas(setup);
    /* A GPU's own age puts a floor under the driver's. */
    if (!setup->driver_cuda && first_cuda_for(setup->newest_sm) / 100 < ptxas / 100)
        return likely(driver_behind_ptxas(setup), ASK_DRIVER);
    if (!setup->ptxas && setup->newest_sm >= 100 && is_driver_behind(setup, 1300))
        return likely(driver_behind_ptxas(setup), ASK_VERSIONS);
    if (!setup->newest_sm && !setup->facts->ptxas.number &&
        is_driver_behind(setup, bundled_ptxas(setup->triton, 100)))
        return likely(driver_behind_ptxas(setup), ASK_GPU);
    if (setup->oldest_sm != setup->newest_sm && setup->facts->is_on_other_gpu)
        return likely(wrong_current_device(setup), ASK_DEVICE);
    return nothing;
}

/* The runtime says the same of a stub of libcuda, and of no driver at all. */
static Finding explain_old_driver(const Setup *setup) {
    if (!saw(setup, SAW_OLD_DRIVER))
        return nothing;
    Finding finding = driver_behind_torch(setup);
    if (!setup->driver_cuda)
        return likely(finding, ASK_DRIVER);
    int wanted = setup->facts->torch_cuda.number;
    if (is_driver_behind(setup, wanted ? wanted : 1200))
        return confirmed_by_setup(setup, finding, "The driver's version, which is older than the runtime's.");
    return likely(finding, wanted ? ASK_LIBCUDA : "Which CUDA is torch built for? Print torch.version.cuda.");
}

/* A newer driver has those functions, so then the process loaded some other libcuda. */
static Finding explain_missing_entry(const Setup *setup) {
    if (!saw(setup, SAW_MISSING_ENTRY))
        return nothing;
    if (!setup->driver_cuda)
        return likely(driver_behind_launcher(setup), ASK_DRIVER);
    if (setup->driver_cuda >= 1200)
        return likely(libcuda_not_found(setup), ASK_LIBCUDA);
    return confirmed_by_setup(setup, driver_behind_launcher(setup),
                              "The driver's version, which is before CUDA 12.");
}

/* Triton compiles for the GPU at hand, so in its own kernels no list of GPUs is at fault. */
static Finding explain_no_binary(const Setup *setup) {
    bool is_tritons = saw(setup, SAW_NO_TRITON_BINARY);
    if (is_tritons && setup->facts->is_on_other_gpu)
        return likely(wrong_current_device(setup), ASK_DEVICE);
    if (is_tritons && may_gpu_be_too_old(setup))
        return judge_old_gpu(setup, ASK_ERROR);
    if (is_tritons && may_gpu_be_too_new(setup))
        return judge_new_gpu(setup);

    Finding finding = binary_lacks_gpu(setup);
    if (!saw(setup, SAW_NO_BINARY) && !saw(setup, SAW_INVALID_FUNCTION))
        return nothing;
    if (!is_gpu_known(setup))
        return likely(finding, ASK_GPU);
    if (is_tritons)
        return likely(finding, "Does it still fail once ~/.triton/cache is deleted?");
    if (!saw(setup, SAW_NO_BINARY))
        return likely(finding, "Is the GPU among those that torch and the extension were built for?");
    return confirmed_by_setup(setup, finding, "The GPU, for which the error says that there is no code.");
}

static Finding judge_wrong_device(const Setup *setup) {
    const Observations *facts = setup->facts;
    Finding finding = wrong_current_device(setup);
    if (!facts->is_on_other_gpu || facts->is_on_cpu || facts->sets_current_gpu)
        return likely(finding, ASK_DEVICE);
    return confirmed_by_setup(setup, finding, "The tensors' device, which is not the first GPU.");
}

static Finding explain_wrong_device(const Setup *setup) {
    const Observations *facts = setup->facts;
    if (facts->is_of_other_library)
        return nothing;
    bool is_only_on_cpu = facts->is_on_cpu && !facts->is_on_other_gpu;
    if (saw(setup, SAW_FOREIGN_CONTEXT) || (saw(setup, SAW_FOREIGN_POINTER) && !is_only_on_cpu))
        return judge_wrong_device(setup);

    /* Any faulty kernel fails like this, on whichever GPU. */
    bool is_faulty = saw(setup, SAW_ILLEGAL_ACCESS) || saw(setup, SAW_REFUSED_LAUNCH);
    if (!is_faulty || !facts->is_on_other_gpu)
        return nothing;
    if (facts->works_on_first_gpu)
        return judge_wrong_device(setup);
    return likely(wrong_current_device(setup), "Does the same code run with the tensors on cuda:0?");
}

static Finding explain_missing_internals(const Setup *setup) {
    const Observations *facts = setup->facts;
    bool is_programs_own = saw(setup, SAW_MISSING_API) && !facts->is_torch_calling;
    bool do_versions_fit =
        facts->triton.number && triton_of_torch(facts->torch.number) == facts->triton.number;
    if (!saw(setup, SAW_MISSING_INTERNALS) || saw(setup, SAW_EMPTY_TRITON) || is_programs_own ||
        do_versions_fit)
        return nothing;
    return judge_mismatch(setup);
}

/* A library also fails to map when the address space or the memory is used up. */
static Finding explain_cache(const Setup *setup) {
    if (saw(setup, SAW_UNMAPPED_LAUNCHER) && setup->facts->has_noexec_mount)
        return confirmed_by_setup(setup, cache_not_executable(setup), "The mount, which is noexec.");
    if (saw(setup, SAW_UNMAPPED_LAUNCHER))
        return likely(cache_not_executable(setup),
                      "Is that folder mounted noexec? Check `findmnt -T FOLDER`.");
    if (saw(setup, SAW_BAD_CACHE))
        return confirmed_by_error(cache_unusable(setup), "The file that failed, which is in Triton's cache.");
    return nothing;
}

Rule *const error_rules[] = {
    explain_extension,
    explain_toolchain,
    explain_no_libcuda,
    explain_pointer_operand,
    explain_shared_memory,
    explain_unknown_target,
    explain_new_ptx,
    explain_old_gpu,
    explain_missing_dtype,
    explain_invalid_image,
    explain_old_driver,
    explain_missing_entry,
    explain_no_binary,
    explain_wrong_device,
    explain_missing_internals,
    explain_cache,
    NULL,
};

/* LLVM only warns of this, and often goes on to compile the kernel. */
static Finding explain_unknown_processor(const Setup *setup) {
    if (!saw(setup, SAW_UNKNOWN_PROCESSOR))
        return nothing;
    int sm = setup->facts->named_sm;
    Finding finding = sm < 70 ? gpu_too_old(setup, sm) : gpu_too_new(setup, sm);
    if (saw(setup, SAW_MISSING_INSTRUCTION))
        return confirmed_by_error(finding, "The target that LLVM refused, and then could not compile for.");
    return likely(finding, "What error follows that warning, if any?");
}

/* Code generation fails in the same words for a GPU at either end of Triton's range, and for Triton's own
 * bugs. */
static Finding explain_failed_codegen(const Setup *setup) {
    static const char ask_newer_gpu[] = "Does the same code run on a GPU of sm_80 or newer?";
    int sm = setup->oldest_sm;
    bool is_specific = saw(setup, SAW_INVALID_PTX) || saw(setup, SAW_MISSING_INSTRUCTION);
    if (!is_specific && !saw(setup, SAW_COMPILER_CRASH))
        return nothing;
    if (is_gpu_below(setup, smaller(setup->facts->needed_sm, 80)))
        return confirmed_by_setup(setup, gpu_too_old(setup, sm),
                                  "The GPU, which is below what the instruction needs.");
    if (setup->facts->triton.number && is_gpu_below(setup, oldest_sm_for(setup->triton)))
        return confirmed_by_setup(setup, gpu_too_old(setup, sm),
                                  "The GPU, which is below what this Triton supports.");
    if (may_gpu_be_too_old(setup))
        return judge_old_gpu(setup, ask_newer_gpu);
    if (may_gpu_be_too_new(setup) || (is_specific && setup->newest_sm >= 100 && !setup->triton))
        return judge_new_gpu(setup);
    if (!sm)
        return is_specific ? likely(gpu_too_old(setup, 0), ASK_GPU) : nothing;
    if (saw(setup, SAW_INVALID_PTX) && setup->driver_cuda && setup->driver_cuda < setup->ptxas)
        return likely(ptx_too_new(setup), "Which .version does the PTX declare?");
    return sm < 80 ? likely(gpu_too_old(setup, sm), ask_newer_gpu) : nothing;
}

static Finding explain_failed_start(const Setup *setup) {
    if (saw(setup, SAW_BROKEN_DRIVER))
        return nothing;
    if (saw(setup, SAW_FAILED_BUILD))
        return likely(toolchain_missing(setup), "What did the C compiler print, above the traceback?");
    if (saw(setup, SAW_NO_BACKEND))
        return likely(libcuda_not_found(setup), "Does `nvidia-smi` work there?");
    return nothing;
}

static Finding explain_failed_inductor(const Setup *setup) {
    if (!do_versions_differ(setup->facts))
        return nothing;
    if (saw(setup, SAW_FAILED_INDUCTOR))
        return judge_mismatch(setup);
    if (saw(setup, SAW_REFUSED_TRITON))
        return likely(torch_triton_mismatch(setup), "Does `import triton` work in that Python?");
    return nothing;
}

static Finding explain_shortage(const Setup *setup) {
    if (saw(setup, SAW_SHORT_OF_SHARED))
        return likely(shared_memory_exceeded(setup),
                      "Is it a kernel that says so, or is the host's memory meant?");
    if (saw(setup, SAW_UNREADABLE_FILE))
        return likely(cache_unusable(setup),
                      "Is that file in Triton's cache? Try an empty TRITON_CACHE_DIR.");
    return nothing;
}

Rule *const last_resorts[] = {
    explain_unknown_processor, explain_failed_codegen, explain_failed_start,
    explain_failed_inductor,   explain_shortage,       NULL,
};

/* Rules for versions alone. */

static Finding foresee_old_gpu(const Setup *setup) {
    if (!may_gpu_be_too_old(setup) || (setup->facts->is_live && !setup->facts->triton.number))
        return nothing;
    return judge_old_gpu(setup, ASK_ERROR);
}

static Finding foresee_new_gpu(const Setup *setup) {
    return may_gpu_be_too_new(setup) ? judge_new_gpu(setup) : nothing;
}

/* In torch's own builds. */
static int oldest_sm_in_torch(const Observations *facts) {
    if (facts->torch_cuda.number >= 1300)
        return 75;
    return facts->torch_cuda.number >= 1208 && facts->torch.number >= 208 ? 70 : 0;
}

static int first_torch_cuda_for(int sm) {
    if (sm >= 100)
        return 1208;
    return sm >= 80 ? 1100 : 0;
}

static Finding foresee_no_binary(const Setup *setup) {
    const Observations *facts = setup->facts;
    int cuda = facts->torch_cuda.number;
    if (!cuda || facts->torch_fits_gpus)
        return nothing;
    if (!may_gpu_be_below(setup, oldest_sm_in_torch(facts)) && cuda >= first_torch_cuda_for(setup->newest_sm))
        return nothing;
    if (!is_gpu_known(setup) || facts->torch.is_prerelease)
        return likely(binary_lacks_gpu(setup), "Is the GPU in torch.cuda.get_arch_list()?");
    return confirmed_by_setup(setup, binary_lacks_gpu(setup),
                              "The GPU, which that build of torch leaves out.");
}

/* NVIDIA promises nothing across major versions, but some such pairs work, so only an error could decide. */
static Finding foresee_old_driver(const Setup *setup) {
    if (is_driver_behind(setup, setup->facts->torch_cuda.number))
        return likely(driver_behind_torch(setup), "Does torch.cuda.is_available() give True?");
    if (is_driver_behind(setup, setup->ptxas))
        return likely(driver_behind_ptxas(setup), ASK_ERROR);
    return nothing;
}

static Finding foresee_mismatch(const Setup *setup) {
    if (do_versions_differ(setup->facts) && !setup->facts->torch.is_prerelease)
        return likely(torch_triton_mismatch(setup), "Does torch.compile fail?");
    return nothing;
}

Rule *const forecasts[] = {
    foresee_old_gpu, foresee_new_gpu, foresee_no_binary, foresee_old_driver, foresee_mismatch, NULL,
};

bool could_be_gpus_age(const Setup *setup) {
    const Observations *facts = setup->facts;
    bool is_out_of_range = may_gpu_be_below(setup, 70) || may_gpu_be_too_new(setup);
    return is_out_of_range && (facts->has_triton_frames || !facts->has_error);
}

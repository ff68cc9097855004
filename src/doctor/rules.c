/* From facts to findings. An error comes first, read in the light of the versions, which can confirm its
 * usual cause, point to another, or rule it out. Then come the failures that the versions alone foretell. */
#include "base/bits.h"
#include "doctor/findings.h"
#include "doctor/releases.h"

#define ASK_DRIVER "Which driver is installed? Check `nvidia-smi`."
#define ASK_GPU "Which GPU is it? Check `nvidia-smi`."
#define ASK_VERSIONS "Which versions of torch and Triton are installed? Check `pip list`."
#define ASK_DEVICE "Which device are the tensors on? Print x.device and torch.cuda.current_device()."
#define ASK_ERROR "Does a small Triton kernel fail, and with what error?"

/* A rule that does not apply returns this. */
static const Finding nothing = {CAUSE_UNKNOWN};

static bool saw(const Setup *setup, Symptom symptom) {
    return setup->facts->symptoms[symptom];
}

static Finding asking(Finding finding, const char *question) {
    finding.question = question;
    return finding;
}

static bool is_driver_behind(const Setup *setup, int cuda) {
    return setup->driver_cuda && setup->driver_cuda / 100 < cuda / 100;
}

static bool is_gpu_too_old(const Setup *setup) {
    return setup->oldest_sm && setup->oldest_sm < oldest_sm_for(setup->triton);
}

static bool is_gpu_too_new(const Setup *setup) {
    int sm = setup->newest_sm, cuda = first_cuda_for(sm);
    if (sm >= 100 && setup->triton && setup->triton < 303)
        return true;
    return setup->ptxas && (cuda ? setup->ptxas < cuda : sm > 100 && setup->ptxas < 1303);
}

static bool do_versions_differ(const Facts *facts) {
    int wanted = triton_of_torch(facts->torch.number);
    return wanted && facts->triton.number && facts->triton.number != wanted;
}

/* Rules for errors. */

static Finding explain_invalid_image(const Setup *setup) {
    if (!saw(setup, SAW_INVALID_IMAGE))
        return nothing;
    /* Every Triton since 2.0 brings a ptxas of CUDA 12 or later. */
    int ptxas = setup->ptxas ? setup->ptxas : 1200;
    if (is_driver_behind(setup, ptxas))
        return driver_behind_ptxas(setup);
    /* A GPU's own age puts a floor under the driver's. */
    if (!setup->driver_cuda && first_cuda_for(setup->newest_sm) / 100 < ptxas / 100)
        return asking(driver_behind_ptxas(setup), ASK_DRIVER);
    if (!setup->ptxas && setup->newest_sm >= 100 && is_driver_behind(setup, 1300))
        return asking(driver_behind_ptxas(setup), ASK_VERSIONS);
    if (!setup->newest_sm && !setup->facts->ptxas.number &&
        is_driver_behind(setup, bundled_ptxas(setup->triton, 100)))
        return asking(driver_behind_ptxas(setup), ASK_GPU);
    if (setup->oldest_sm != setup->newest_sm && setup->facts->is_on_other_gpu)
        return wrong_current_device(setup);
    return nothing;
}

static Finding explain_old_driver(const Setup *setup) {
    return saw(setup, SAW_OLD_DRIVER)
               ? asking(driver_behind_torch(setup), setup->driver_cuda ? NULL : ASK_DRIVER)
               : nothing;
}

/* A newer driver has those functions, so then the process loaded some other libcuda. */
static Finding explain_missing_entry(const Setup *setup) {
    if (!saw(setup, SAW_MISSING_ENTRY))
        return nothing;
    if (setup->driver_cuda >= 1200)
        return asking(libcuda_not_found(setup),
                      "Which libcuda is loaded? Check `ldconfig -p` and LD_LIBRARY_PATH.");
    return asking(driver_behind_launcher(setup), setup->driver_cuda ? NULL : ASK_DRIVER);
}

static Finding explain_unknown_target(const Setup *setup) {
    if (!saw(setup, SAW_UNKNOWN_TARGET))
        return nothing;
    int sm = setup->facts->named_sm ? setup->facts->named_sm : setup->newest_sm;
    /* Assemblers also forget targets: that of CUDA 13 begins at sm_75. */
    return sm && sm < 75 ? gpu_too_old(setup, sm) : gpu_too_new(setup, sm);
}

static Finding explain_missing_dtype(const Setup *setup) {
    if (!saw(setup, SAW_MISSING_BF16) && !saw(setup, SAW_MISSING_FP8))
        return nothing;
    if (setup->oldest_sm && setup->oldest_sm < 70) /* Another dtype would not help. */
        return gpu_too_old(setup, setup->oldest_sm);
    int needed = larger(setup->facts->needed_sm, saw(setup, SAW_MISSING_FP8) ? 90 : 80);
    return setup->oldest_sm >= needed ? nothing : dtype_unsupported(setup);
}

static Finding explain_no_binary(const Setup *setup) {
    if (saw(setup, SAW_NO_TRITON_BINARY) && setup->facts->is_on_other_gpu)
        return wrong_current_device(setup);
    if (saw(setup, SAW_NO_TRITON_BINARY) && is_gpu_too_old(setup))
        return gpu_too_old(setup, setup->oldest_sm);
    return saw(setup, SAW_NO_BINARY) ? asking(binary_lacks_gpu(setup), setup->oldest_sm ? NULL : ASK_GPU)
                                     : nothing;
}

static Finding explain_wrong_device(const Setup *setup) {
    const Facts *facts = setup->facts;
    if (saw(setup, SAW_FOREIGN_CONTEXT) ||
        (saw(setup, SAW_FOREIGN_POINTER) && (facts->is_on_other_gpu || !facts->is_on_cpu)))
        return asking(wrong_current_device(setup), facts->is_on_other_gpu ? NULL : ASK_DEVICE);
    if (saw(setup, SAW_REFUSED_LAUNCH) && facts->is_on_other_gpu)
        return asking(wrong_current_device(setup), "Does the same code run with the tensors on cuda:0?");
    return saw(setup, SAW_ILLEGAL_ACCESS) && facts->is_on_other_gpu ? wrong_current_device(setup) : nothing;
}

static Finding explain_missing_internals(const Setup *setup) {
    const Facts *facts = setup->facts;
    if (!saw(setup, SAW_MISSING_INTERNALS))
        return nothing;
    if (!facts->torch.number || !facts->triton.number)
        return asking(torch_triton_mismatch(setup), ASK_VERSIONS);
    return triton_of_torch(facts->torch.number) == facts->triton.number ? nothing
                                                                        : torch_triton_mismatch(setup);
}

static Finding explain_old_gpu(const Setup *setup) {
    return saw(setup, SAW_OLD_GPU)
               ? asking(gpu_too_old(setup, setup->oldest_sm), setup->oldest_sm ? NULL : ASK_GPU)
               : nothing;
}

/* Code generation fails in the same words for a GPU at either end of Triton's range. */
static Finding explain_failed_codegen(const Setup *setup) {
    int sm = setup->oldest_sm;
    bool is_specific = saw(setup, SAW_INVALID_PTX) || saw(setup, SAW_MISSING_INSTRUCTION);
    if (saw(setup, SAW_UNKNOWN_PROCESSOR))
        return setup->facts->named_sm < 70 ? gpu_too_old(setup, setup->facts->named_sm)
                                           : gpu_too_new(setup, setup->facts->named_sm);
    if (!is_specific && !saw(setup, SAW_COMPILER_CRASH))
        return nothing;
    if (is_gpu_too_old(setup) || (sm && sm < 80 && sm < setup->facts->needed_sm))
        return gpu_too_old(setup, sm);
    if (is_gpu_too_new(setup) || (is_specific && setup->newest_sm >= 100 && !setup->triton))
        return asking(gpu_too_new(setup, setup->newest_sm), setup->ptxas ? NULL : ASK_VERSIONS);
    if (!sm)
        return is_specific ? asking(gpu_too_old(setup, 0), ASK_GPU) : nothing;
    if (saw(setup, SAW_INVALID_PTX) && setup->driver_cuda && setup->driver_cuda < setup->ptxas)
        return asking(ptx_too_new(setup), "Which .version does the PTX declare?");
    return sm < 80 ? asking(gpu_too_old(setup, sm), "Does the same code run on a GPU of sm_80 or newer?")
                   : nothing;
}

static Finding explain_failed_start(const Setup *setup) {
    if (saw(setup, SAW_NO_LIBCUDA) || saw(setup, SAW_BROKEN_DRIVER))
        return nothing;
    if (saw(setup, SAW_FAILED_BUILD))
        return asking(toolchain_missing(setup), "What did the C compiler print, above the traceback?");
    return saw(setup, SAW_NO_BACKEND) ? asking(libcuda_not_found(setup), "Does `nvidia-smi` work there?")
                                      : nothing;
}

static Finding explain_failed_inductor(const Setup *setup) {
    return saw(setup, SAW_FAILED_INDUCTOR) && do_versions_differ(setup->facts) ? torch_triton_mismatch(setup)
                                                                               : nothing;
}

/* Rules for versions alone. */

static Finding foresee_old_gpu(const Setup *setup) {
    if (!is_gpu_too_old(setup) || (setup->facts->is_live && !setup->facts->triton.number))
        return nothing;
    return asking(gpu_too_old(setup, setup->oldest_sm), setup->oldest_sm < 70 ? NULL : ASK_ERROR);
}

static Finding foresee_new_gpu(const Setup *setup) {
    bool is_stated = setup->facts->triton.number || setup->facts->ptxas.number;
    return is_gpu_too_new(setup)
               ? asking(gpu_too_new(setup, setup->newest_sm), is_stated ? NULL : ASK_VERSIONS)
               : nothing;
}

static Finding foresee_no_binary(const Setup *setup) {
    int cuda = setup->facts->torch_cuda.number;
    if (!cuda || !setup->oldest_sm || setup->facts->torch_fits_gpus)
        return nothing;
    bool is_dropped = setup->oldest_sm < (cuda >= 1300                                        ? 75
                                          : cuda >= 1208 && setup->facts->torch.number >= 208 ? 70
                                                                                              : 0);
    bool is_later = cuda < (setup->newest_sm >= 100 ? 1208 : setup->newest_sm >= 80 ? 1100 : 0);
    return is_dropped || is_later ? binary_lacks_gpu(setup) : nothing;
}

/* NVIDIA promises nothing across major versions, but some such pairs work, so these are never confirmed. */
static Finding foresee_old_driver(const Setup *setup) {
    if (is_driver_behind(setup, setup->facts->torch_cuda.number))
        return asking(driver_behind_torch(setup), "Does torch.cuda.is_available() give True?");
    return is_driver_behind(setup, setup->ptxas) ? asking(driver_behind_ptxas(setup), ASK_ERROR) : nothing;
}

static Finding foresee_mismatch(const Setup *setup) {
    return do_versions_differ(setup->facts) ? asking(torch_triton_mismatch(setup), "Does torch.compile fail?")
                                            : nothing;
}

typedef Finding Rule(const Setup *setup);

/* The most telling first. A row with a symptom applies only when that was seen, and needs no other fact. */
static const struct {
    Rule *rule;
    Symptom symptom;
} error_rules[] = {
    {extension_mismatch, SAW_FOREIGN_EXTENSION},
    {toolchain_missing, SAW_NO_HEADERS},
    {toolchain_missing, SAW_NO_COMPILER},
    {libcuda_not_found, SAW_NO_LIBCUDA},
    {tensor_as_scalar, SAW_POINTER_OPERAND},
    {shared_memory_exceeded, SAW_SHARED_MEMORY},
    {explain_unknown_target, SYMPTOM_COUNT},
    {ptx_too_new, SAW_NEW_PTX},
    {explain_old_gpu, SYMPTOM_COUNT},
    {explain_missing_dtype, SYMPTOM_COUNT},
    {explain_invalid_image, SYMPTOM_COUNT},
    {explain_old_driver, SYMPTOM_COUNT},
    {explain_missing_entry, SYMPTOM_COUNT},
    {explain_no_binary, SYMPTOM_COUNT},
    {explain_wrong_device, SYMPTOM_COUNT},
    {explain_missing_internals, SYMPTOM_COUNT},
    {cache_unusable, SAW_BAD_CACHE},
};

/* Their symptoms follow from many of the above, so they apply only when none of those did. */
static Rule *const last_resorts[] = {explain_failed_codegen, explain_failed_start, explain_failed_inductor};

static Rule *const forecasts[] = {foresee_old_gpu, foresee_new_gpu, foresee_no_binary, foresee_old_driver,
                                  foresee_mismatch};

static void add_finding(Compiler *compiler, Diagnosis *diagnosis, Finding finding) {
    for (int i = 0; i < diagnosis->findings.count; i++)
        if (diagnosis->findings.items[i].cause == finding.cause)
            return;
    if (finding.explanation)
        PUSH(compiler, diagnosis->findings, finding);
}

static void add_forecasts(const Setup *setup, Diagnosis *diagnosis, bool is_confirmed) {
    for (int i = 0; i < COUNT_OF(forecasts); i++) {
        Finding finding = forecasts[i](setup);
        if (!finding.question == is_confirmed)
            add_finding(setup->compiler, diagnosis, finding);
    }
}

static Setup work_out_setup(Compiler *compiler, const Facts *facts) {
    Setup setup = {compiler, facts};
    for (int i = 0; i < facts->gpus.count; i++) {
        int sm = facts->gpus.items[i].sm;
        setup.oldest_sm = i ? smaller(setup.oldest_sm, sm) : sm;
        setup.newest_sm = larger(setup.newest_sm, sm);
    }
    /* The stated version comes first, since cuda-compat can raise it above the kernel module's. */
    setup.driver_cuda =
        facts->driver_cuda.number ? facts->driver_cuda.number : cuda_of_driver(facts->driver.number / 100);
    setup.triton =
        facts->triton.number || facts->is_live ? facts->triton.number : triton_of_torch(facts->torch.number);
    setup.ptxas = facts->ptxas.number ? facts->ptxas.number : bundled_ptxas(setup.triton, setup.newest_sm);
    return setup;
}

static Lines gather_evidence(const Setup *setup) {
    Compiler *compiler = setup->compiler;
    const Facts *facts = setup->facts;
    Lines lines = {0};
#define NOTE(...) PUSH(compiler, lines, format(compiler, __VA_ARGS__))
    for (int i = 0; i < SYMPTOM_COUNT; i++)
        if (facts->symptoms[i])
            NOTE("%s", facts->symptoms[i]);
    for (int i = 0; i < facts->gpus.count; i++) {
        Gpu gpu = facts->gpus.items[i];
        NOTE("GPU: %s%ssm_%d", gpu.name ? gpu.name : "", gpu.name ? ", " : "", gpu.sm);
    }
    if (setup->driver_cuda)
        NOTE("driver%s%s, for CUDA %s", facts->driver.text ? " " : "",
             facts->driver.text ? facts->driver.text : "", dotted(setup, setup->driver_cuda));
    if (facts->torch.number)
        NOTE("torch %s%s%s", facts->torch.text, facts->torch_cuda.number ? ", built for CUDA " : "",
             facts->torch_cuda.number ? facts->torch_cuda.text : "");
    if (facts->triton.number)
        NOTE("Triton %s", facts->triton.text);
    else if (setup->triton)
        NOTE("Triton %s, if it is the one that this torch brings", dotted(setup, setup->triton));
    if (setup->ptxas)
        NOTE("Triton's ptxas: CUDA %s%s", dotted(setup, setup->ptxas),
             facts->ptxas.number ? "" : ", as that release brings");
    if (facts->is_on_other_gpu)
        NOTE("the tensors are on a GPU other than the first");
    if (facts->has_harmless_noise)
        NOTE("\"operation scheduled before its operands\" is harmless compiler output");
    for (int i = 0; i < facts->observations.count; i++)
        NOTE("%s", facts->observations.items[i]);
#undef NOTE
    return lines;
}

static bool shows_failure(const Facts *facts) {
    bool has_failed = facts->has_error || facts->has_complaint;
    for (int i = 0; i < SYMPTOM_COUNT; i++)
        has_failed |= facts->symptoms[i] != NULL;
    return has_failed;
}

/* Whether a failure that no rule explains could come from a GPU that is out of Triton's range. */
static bool could_be_gpus_age(const Setup *setup) {
    const Facts *facts = setup->facts;
    bool is_out_of_range = (setup->oldest_sm && setup->oldest_sm < 70) || is_gpu_too_new(setup);
    return is_out_of_range && (facts->has_triton_frames || !facts->has_error) && !saw(setup, SAW_FULL_GPU);
}

/* A GPU's name is too little, since it can turn up in any text. */
static bool describes_setup(const Setup *setup) {
    const Facts *facts = setup->facts;
    return facts->is_live || facts->has_harmless_noise || setup->driver_cuda || facts->torch.number ||
           facts->triton.number;
}

Diagnosis diagnose(Compiler *compiler, const Facts *facts) {
    Setup setup = work_out_setup(compiler, facts);
    Diagnosis diagnosis = {.evidence = gather_evidence(&setup)};
    for (int i = 0; i < COUNT_OF(error_rules); i++)
        if (error_rules[i].symptom == SYMPTOM_COUNT || saw(&setup, error_rules[i].symptom))
            add_finding(compiler, &diagnosis, error_rules[i].rule(&setup));
    for (int i = 0; i < COUNT_OF(last_resorts) && !diagnosis.findings.count; i++)
        add_finding(compiler, &diagnosis, last_resorts[i](&setup));
    bool is_unexplained = !diagnosis.findings.count && shows_failure(facts);
    if (facts->eft_fault || (is_unexplained && !could_be_gpus_age(&setup)))
        add_finding(compiler, &diagnosis, unknown(&setup));
    add_forecasts(&setup, &diagnosis, true);
    add_forecasts(&setup, &diagnosis, false);
    if (!diagnosis.findings.count)
        add_finding(compiler, &diagnosis, describes_setup(&setup) ? healthy(&setup) : unknown(&setup));
    return diagnosis;
}

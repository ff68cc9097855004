/* Works out what follows from the facts, applies the rules in their order, and lists the evidence. */
#include "base/bits.h"
#include "doctor/releases.h"
#include "doctor/rules.h"

static Setup work_out_setup(Compiler *compiler, const Observations *facts) {
    Setup setup = {.compiler = compiler, .facts = facts};
    for (int i = 0; i < facts->gpus.count; i++) {
        int sm = facts->gpus.items[i].sm;
        setup.oldest_sm = i ? smaller(setup.oldest_sm, sm) : sm;
        setup.newest_sm = larger(setup.newest_sm, sm);
    }

    /* cuda-compat can raise the driver's CUDA above the kernel module's. In a text, one that is lower is the
     * toolkit's, under the wrong name. */
    int of_branch = cuda_of_driver(facts->driver.number / 100);
    setup.driver_cuda = facts->driver_cuda.number;
    if (!setup.driver_cuda || (!facts->is_live && setup.driver_cuda / 100 < of_branch / 100))
        setup.driver_cuda = of_branch;

    setup.triton = facts->triton.number;
    if (!setup.triton && !facts->is_live)
        setup.triton = triton_of_torch(facts->torch.number);
    setup.ptxas = facts->ptxas.number ? facts->ptxas.number : bundled_ptxas(setup.triton, setup.newest_sm);
    return setup;
}

#define NOTE(...) PUSH(setup->compiler, *lines, format(setup->compiler, __VA_ARGS__))

static void note_hardware(const Setup *setup, Lines *lines) {
    const Observations *facts = setup->facts;
    for (int i = 0; i < facts->gpus.count; i++) {
        Gpu gpu = facts->gpus.items[i];
        if (gpu.name)
            NOTE("GPU: %s, sm_%d", gpu.name, gpu.sm);
        else
            NOTE("GPU: sm_%d", gpu.sm);
    }
    if (facts->driver.text)
        NOTE("driver %s, for CUDA %s", facts->driver.text, dotted(setup, setup->driver_cuda));
    else if (setup->driver_cuda)
        NOTE("driver, for CUDA %s", dotted(setup, setup->driver_cuda));
}

static void note_packages(const Setup *setup, Lines *lines) {
    const Observations *facts = setup->facts;
    if (facts->torch.number && facts->torch_cuda.number)
        NOTE("torch %s, built for CUDA %s", facts->torch.text, facts->torch_cuda.text);
    else if (facts->torch.number)
        NOTE("torch %s", facts->torch.text);
    if (facts->triton.number)
        NOTE("Triton %s", facts->triton.text);
    else if (setup->triton)
        NOTE("Triton %s, if it is the one that this torch brings", dotted(setup, setup->triton));
    if (setup->ptxas)
        NOTE("Triton's ptxas: CUDA %s%s", dotted(setup, setup->ptxas),
             facts->ptxas.number ? "" : ", as that release brings");
}

static void note_evidence(const Setup *setup, Lines *lines) {
    const Observations *facts = setup->facts;
    for (int i = 0; i < SYMPTOM_COUNT; i++)
        if (facts->symptoms[i])
            NOTE("%s", facts->symptoms[i]);
    note_hardware(setup, lines);
    note_packages(setup, lines);
    if (facts->is_on_other_gpu)
        NOTE("the tensors are on a GPU other than the first");
    if (facts->has_harmless_noise)
        NOTE("\"operation scheduled before its operands\" is harmless compiler output");
    if (facts->has_other_machines || facts->may_mix_machines)
        NOTE("the text also describes other machines, which were left out");
    for (int i = 0; i < facts->observations.count; i++)
        NOTE("%s", facts->observations.items[i]);
}

static bool shows_failure(const Observations *facts) {
    bool has_failed = facts->has_error || facts->has_complaint;
    for (int i = 0; i < SYMPTOM_COUNT; i++)
        has_failed |= facts->symptoms[i] != NULL;
    return has_failed;
}

/* A GPU's name is too little, since it can turn up in any text. */
static bool describes_setup(const Setup *setup) {
    const Observations *facts = setup->facts;
    return facts->is_live || facts->has_harmless_noise || setup->driver_cuda || facts->torch.number ||
           facts->triton.number;
}

static void add_finding(Compiler *compiler, Diagnosis *diagnosis, Finding finding) {
    for (int i = 0; i < diagnosis->findings.count; i++)
        if (diagnosis->findings.items[i].cause == finding.cause)
            return;
    if (finding.explanation)
        PUSH(compiler, diagnosis->findings, finding);
}

/* The confirmed ones come first. But a forecast, however sure, is only a guess at the cause of some failure
 * that no rule knows. */
static void add_forecasts(const Setup *setup, Diagnosis *diagnosis, bool stands_for_failure) {
    Compiler *compiler = setup->compiler;
    for (Rule *const *rule = forecasts; *rule; rule++) {
        Finding finding = (*rule)(setup);
        if (!finding.decided_by)
            continue;
        if (stands_for_failure) {
            finding.decided_by = NULL;
            finding.question = "Does even a small Triton kernel, such as a vector add, fail in this way?";
        }
        add_finding(compiler, diagnosis, finding);
    }
    for (Rule *const *rule = forecasts; *rule; rule++)
        add_finding(compiler, diagnosis, (*rule)(setup));
}

Diagnosis diagnose(Compiler *compiler, const Observations *facts) {
    Setup setup = work_out_setup(compiler, facts);
    Diagnosis diagnosis = {0};
    note_evidence(&setup, &diagnosis.evidence);

    for (Rule *const *rule = error_rules; *rule; rule++)
        add_finding(compiler, &diagnosis, (*rule)(&setup));
    for (Rule *const *rule = last_resorts; *rule && !diagnosis.findings.count; rule++)
        add_finding(compiler, &diagnosis, (*rule)(&setup));

    bool is_unexplained = !diagnosis.findings.count && shows_failure(facts);
    bool blames_gpu = is_unexplained && !has_remark(&setup) && could_be_gpus_age(&setup);
    if (facts->eft_fault || (is_unexplained && !blames_gpu))
        add_finding(compiler, &diagnosis, unknown(&setup));
    add_forecasts(&setup, &diagnosis, blames_gpu);

    if (!diagnosis.findings.count) {
        bool is_healthy = !is_unexplained && describes_setup(&setup);
        add_finding(compiler, &diagnosis, is_healthy ? healthy(&setup) : unknown(&setup));
    }
    return diagnosis;
}

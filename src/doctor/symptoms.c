/* The wordings of each symptom, across releases of Triton, torch, the driver and the system's tools. Those of
 * the C library and the linker are translated, so these lean on error numbers and file names. */
#include "doctor/paste.h"

#define CACHE \
    "{/.triton|triton cache|/tmp/triton|torchinductor|/triton/cache|triton launcher|cuda utils|tmp.pid}"
#define OS_ERROR                                                                                 \
    "{errno{2|5|13|16|17|20|26|28|30|39|116|122}]|winerror{5|32|183}]|permission{error|denied}|" \
    "read only file system|stale{nfs|}file handle|no space left|quota exceeded}"
#define EXTENSION "{selective scan cuda|causal conv1d cuda|flash attn 2 cuda|flash attn cuda}"
#define UNSUPPORTED "unsupported{lhs|rhs|}{dtype|scalartype|conversion from}{:|}"
#define BF16 "{bf16|bfloat16}"
#define FP8 "{fp8|float8|e4m3|e5m2|f8e4m3}"
#define TOO_MUCH_SHARED "a kernel asked for more shared memory than the GPU has"

enum { LEAST_SHARED_BYTES = 48 * 1024 };

static const struct {
    Symptom symptom;
    const char *evidence, *pattern;
} wordings[] = {
    {SAW_INVALID_IMAGE, "the driver refused a kernel image as invalid",
     "kernel image{is|}invalid|invalid{device|}kernel image|cuda error invalid{kernel image|image|source}|"
     "triton error [cuda]:{200|300}^"},
    {SAW_OLD_DRIVER, "the CUDA runtime found the driver too old",
     "driver on your system is too old|driver version is insufficient|cuda error insufficient driver|"
     "requires a newer{cuda|}driver|not supported in the installed cuda driver"},
    {SAW_MISSING_ENTRY, "the driver lacks a function that Triton calls",
     "{undefined symbol:|failed to retrieve}cu{tensor map|launch kernel ex|occupancy max active clusters}"},
    {SAW_NEW_PTX, "PTX was refused for its version",
     "unsupported .version|unsupported ptx{isa|}version|ptx was compiled with an unsupported|"
     "unsupported toolchain|ptx{isa|}{.|}version @ is{newer|higher|too new|not supported}|"
     "{cuda error|error code|cuda status}{:|=|}222^"},
    {SAW_INVALID_PTX, "the driver refused PTX as invalid", "invalid ptx|ptx jit compilation failed"},
    {SAW_OLD_GPU, "the GPU was refused as too old for Triton",
     "too old to be supported by{the|}triton|gpu too old for triton|triton only supports devices of|"
     "triton{only supports|requires}*capability|assertion{(|}compute capability>"},
    {SAW_MISSING_INSTRUCTION, "Triton asked for an instruction that the target lacks",
     "requires .target sm#|not supported on .target|cannot select:*{nvvm|nvptx}|"
     "unexpected mma layout version"},
    {SAW_COMPILER_CRASH, "Triton's compiler failed inside",
     "map::at|invalid map<|passmanager::run failed|mma > mma layout conversion|unsupported conversion from "
     "f16 to f16|"
     "llvm error|failed to legalize|internal triton ptx codegen error"},
    {SAW_UNKNOWN_TARGET, "the assembler or compiler does not know the GPU's target",
     "is not defined for option gpu name|does not support .target|computecapability not supported|"
     "unsupported .target|{unsupported|unknown}{gpu|cuda}arch"},
    {SAW_UNKNOWN_PROCESSOR, "Triton's LLVM does not know the GPU's target",
     "sm#{a|f|}is not a recogni{z|s}ed processor"},
    {SAW_MISSING_BF16, "the kernel uses bf16, which the GPU lacks",
     "{feature|instruction|modifier}{cvt|}{with|}{.f32|.rn|}{.|}bf16*requires .target|" BF16
     "{x2|}{.f32|}{data type|dtype|type|}{requires|needs|{is|}{not|only}supported|is unsupported}|"
     "{not|t}support{s|}" BF16 "|cannot select:*" BF16 "|" UNSUPPORTED BF16},
    {SAW_MISSING_FP8, "the kernel uses fp8, which the GPU lacks",
     FP8 "{e4nv|e4b15|e4b8|e5b16|e5|e4m3fn|fn|nv|x2|}{.f32|.f16x2|}{data type|dtype|type|}"
         "{requires|needs|{is|}{not|only}supported|is unsupported}|{not|t}support{s|}" FP8 "|" UNSUPPORTED FP8
         "|{feature|instruction|modifier}*{e4m3|e5m2}*requires .target"},
    {SAW_NO_TRITON_BINARY, "Triton's kernel was built for another GPU",
     "triton error [cuda]: no kernel image"},
    {SAW_NO_BINARY, "a binary holds no code for the GPU",
     "no kernel image|no binary for gpu|is not compatible with the current pytorch|invalid device function|"
     "pytorch no longer supports this gpu|cuda capability supported by this{version of pytorch|library}|"
     "ccs this version of pytorch was built for|{cuda error|error code|cuda status}{:|=|}209^"},
    {SAW_FOREIGN_CONTEXT, "the launch used a context or stream that is not valid there",
     "context is destroyed|invalid device context|cuda error invalid{context|handle}|"
     "triton error [cuda]: invalid resource handle"},
    {SAW_FOREIGN_POINTER, "Triton could not reach a pointer argument",
     "{cannot|can t}be accessed from triton"},
    {SAW_ILLEGAL_ACCESS, "a kernel made an illegal memory access",
     "illegal memory access|cuda error illegal address|invalid resource handle"},
    {SAW_REFUSED_LAUNCH, "the driver refused an argument of a launch",
     "triton error [cuda]: invalid argument"},
    {SAW_POINTER_OPERAND, "the kernel did arithmetic on a pointer where it expects a number",
     "operands of type{s|}{triton.language.|}pointer|operands of type*and{triton.language.|}pointer<|"
     "{unexpected type|cannot{cast|convert}|must{all|}be int{s|egers}*}pointer<|"
     "pointer type object has no attribute{int|primitive|fp mantissa}|cannot add pointers together"},
    {SAW_NO_LIBCUDA, "the driver's library was not found",
     "libcuda.so{.1|}{:|}{cannot|can not|could not|not found|no such|is missing|was not found}|"
     "{cannot|could not|couldn t|can t|unable to|failed to}"
     "{find|load|open|locate}{library|}{lcuda^|libcuda^}|"
     "{/ld|^ld|ld.gold|ld.lld}:*lcuda^{:|*collect2}|{os|import}error: libcuda.so|symlink of libcuda.so|"
     "undefined symbol: cu{module|launch kernel^|device get|ctx|func|pointer get|get error}|"
     "library not found:{l|}cuda^|no such file or directory:{/sbin/|}ldconfig|"
     "cannot open{input|}file cuda.lib"},
    {SAW_NO_BACKEND, "Triton found no GPU driver", "^0 active drivers|found no nvidia driver"},
    {SAW_NO_HEADERS, "Python's C headers were not found",
     "{python|pyconfig}.h{:|file not found|not found|no such|is missing}|include<python.h>*compilation "
     "terminated|{include file{:|}|missing|cannot "
     "find}"
     "python.h"},
    {SAW_NO_COMPILER, "no working C compiler was found",
     "{failed to|cannot|could not|unable to}find{a|}c compiler|no{working|}c{++|}compiler|"
     "specify via cc environment|triton/{runtime|common}/build.py~filenotfounderror|"
     "{no such file or directory|not found|permission denied}:{/usr/bin/|*linux gnu|}{gcc|cc|clang}^|"
     "^{gcc|cc|clang}:{command|}not found|{cannot execute|trying to exec}{cc1|as^}|compiler:cl is not found|"
     "{stdlib|stdio|limits|assert}.h:no such file|cannot find crti.o"},
    {SAW_FAILED_BUILD, "Triton's build of its launcher failed",
     "calledprocesserror: command [~{cuda utils|triton launcher|/main.c}"},
    {SAW_FOREIGN_EXTENSION, "a compiled extension does not link against this torch",
     "{undefined symbol|symbol not found}:"
     "{zn{k|}|zt{i|v}n|}{3c10|2at|5torch|6caffe2|c10::|at::|torch::|thp{variable|dtype|device}}|" EXTENSION
     "*{undefined symbol|.so: z}|dll load failed while importing" EXTENSION "|{glibcxx|cxxabi}@ not found|"
     "import" EXTENSION "*{libcudart|libc10|libtorch}*cannot open|"
     "{importerror|oserror}:*.so:*{n|nk}{3c10|2at|5torch}#"},
    {SAW_MISSING_INTERNALS, "a part of Triton that was asked for is not there",
     "cannot import name *from triton|module triton*has no attribute|no module named triton.{c|b|r|l|o|t}|"
     "{compiledkernel|kernelmetadata|jitfunction|astsource|attrsdescriptor}{object|}has no attribute|"
     "astsource.init()got an unexpected"},
    {SAW_FAILED_INDUCTOR, "torch.compile failed where it meets Triton",
     "torch/inductor/~{type|attribute|import}error|{type|attribute|import}error~torch/inductor/|"
     "cannot find a working triton|tritonmissing"},
    {SAW_SHARED_MEMORY, TOO_MUCH_SHARED,
     "out of resource{s|}{:|,|}shared|out of shared memory|uses too much shared{data|memory}|"
     "shared memory{,|:|}required{:|}#|does not support shared memory of #|"
     "{exceeds|exceeded|not enough|insufficient}{the|}{available|maximum|}shared memory"},
    {SAW_BAD_CACHE, "a file in Triton's cache could not be written or read",
     OS_ERROR "*" CACHE "|{triton/runtime/cache.py|makedirs(self.cache dir}~" OS_ERROR
              "|triton~stale{nfs|}file handle|could not create or locate cache dir|"
              "triton~could not determine home directory|" CACHE
              "*.so:{cannot{open|stat}|file too short|invalid elf|failed to map}|"
              "triton/{compiler/compiler|runtime/"
              "cache}.py~{jsondecodeerror|filenotfounderror*{.json|.cubin|.ptx|.ttir|.ttgir|.llir}}"},
    {SAW_BROKEN_DRIVER, "the driver's parts do not work together",
     "driver/library version mismatch|unsupported display driver|forward compatibility was attempted|"
     "communicate with the nvidia driver|cuda error system driver mismatch|failed to initialize nvml"},
    {SAW_NO_JIT, "the driver's JIT is missing or switched off",
     "jit compiler{library|}not found|jit compilation{was|}disabled|libnvidia ptxjitcompiler.so{.1|}:cannot"},
    {SAW_UNKNOWN_PTXAS, "Triton does not know the version of its ptxas",
     "triton only support cuda 10.0 or higher"},
    {SAW_FULL_GPU, "the GPU ran out of memory",
     "cuda{error|}{:|]:|}out of memory|{torch|cuda}.outofmemoryerror"},
};

static int first_number(const Paste *paste, const char *pattern) {
    Match found = {0};
    return find_next(paste, pattern, &found) ? found.numbers[0] : 0;
}

static void read_placement(const Paste *paste, Facts *facts) {
    static const char numbered[] = "cuda:#|{cuda,{index=|}|set device(|.cuda(|device{id|index|}=|device "
                                   "map=?:|{on|to}{gpu|device|card}}#";
    for (Match found = {0}; find_next(paste, numbered, &found);) {
        Match unused;
        bool is_version = match_at(paste, found.version_start, "@", &unused);
        facts->is_on_other_gpu |= found.numbers[0] >= 1 && found.numbers[0] < 16 && !is_version;
    }
    facts->is_on_other_gpu |= contains(paste, "{second|2nd|third|fourth|non default}{gpu|card|device}");
    facts->is_on_cpu =
        contains(paste, "device{=|(|:|(type=}cpu|{are|is|still|stay|stays|left}on{the|}cpu|cpu tensors");
}

/* `nvidia-smi -q` lists the faults that a GPU has not had. */
static bool is_clean_record(const Paste *paste, const Match *word) {
    Match unused;
    return match_at(paste, word->start, "error:{0|n/a}^|failure occurred:{no|n/a}^", &unused);
}

static void read_trouble(const Paste *paste, Facts *facts) {
    static const char harmless[] = "operation scheduled before its operands";
    static const char error[] =
        "error{:|[|(}|exception:|traceback (most|^fatal^|segmentation fault|core dumped|assertion*failed";
    Match unused;
    facts->has_harmless_noise = contains(paste, harmless);
    for (Match found = {0}; !facts->has_error && find_next(paste, error, &found);)
        facts->has_error = !match_at(paste, found.end, harmless, &unused) && !is_clean_record(paste, &found);
    static const char complaint[] =
        "^{fail{s|ed|ing|ure}|crash{es|ed|ing|}|hang{s|ing}|dies|nan{s|}|killed|garbage|"
        "wrong{result|value|output|answer|number}{s|}|{not|t}work{ing|}|fehler}^";
    for (Match found = {0}; !facts->has_complaint && find_next(paste, complaint, &found);)
        facts->has_complaint =
            !is_preceded(paste, found.start, 12, "^{no|not|nothing|never|without|will|anything}^") &&
            !is_clean_record(paste, &found);
    facts->has_triton_frames =
        contains(paste, "/triton/|triton{error|{.|/}{compiler|runtime}}|ptxas{fatal|error}|llvm");
}

/* Inductor names the kernel in place of the resource, but no other limit is as large. And a data loader's
 * "shared memory" is the host's. */
static void read_shared_memory(const Paste *paste, Facts *facts) {
    Match found = {0};
    if (find_next(paste, "required{:|}#{,|}hardware limit{:|}#|outofresources(#,#", &found) &&
        found.numbers[0] >= LEAST_SHARED_BYTES) {
        facts->symptoms[SAW_SHARED_MEMORY] = TOO_MUCH_SHARED;
        facts->shared_wanted = found.numbers[1];
        facts->shared_limit = found.numbers[0];
    } else if (contains(paste, "^shm^|bus error")) {
        facts->symptoms[SAW_SHARED_MEMORY] = NULL;
    }
}

void read_symptoms(const Paste *paste, Facts *facts) {
    for (int i = 0; i < COUNT_OF(wordings); i++)
        if (contains(paste, wordings[i].pattern))
            facts->symptoms[wordings[i].symptom] = wordings[i].evidence;
    facts->named_sm =
        first_number(paste, "sm#{a|f|}is not{defined|a recogni}|{not support|unsupported}.target sm#|"
                            "unsupported gpu architecture{:|}{compute|sm}#");
    facts->needed_sm = first_number(paste, "requires .target sm#");
    read_shared_memory(paste, facts);
    read_placement(paste, facts);
    read_trouble(paste, facts);
}

/* The wordings of each symptom, across releases of Triton, torch, the driver and the system's tools. Those of
 * the C library and the linker are translated, so these lean on error numbers and file names.
 *
 * A wording that names its cause and one that several causes share are two symptoms, even where they lead to
 * the same finding, since only the first can confirm it. */
#include "doctor/reading.h"

#define NUMBER "[0-9]+"
#define CACHE                                                                                       \
    "(/[.]triton($|/cache|/autotune)|triton cache|/tmp/triton/|torchinductor|/triton/cache|triton " \
    "launcher|cuda utils|tmp[.]pid)"
#define OS_ERROR                                                                                \
    "errno(2|5|13|16|17|20|26|28|30|39|116|122)]|winerror(5|32|183)]|permission(error|denied)|" \
    "read only file system|stale(nfs)?file handle|no space left|quota exceeded"
#define EXTENSION "(selective scan cuda|causal conv1d cuda|flash attn 2 cuda|flash attn cuda)"
#define CUDA_CODE "(cuda error(code)?|cuda status)[:=(]?"
#define UNSUPPORTED "unsupported(lhs|rhs)?(dtype|conversion from):?"
#define IS_REFUSED "(data type|dtype|type)?(requires|needs|(is)?(not|only)supported|is unsupported)"
#define PTX_FEATURE "(feature|instruction|modifier)[a-z0-9.]*"
#define BF16 "(bf16|bfloat16)"
#define FP8 "(fp8|float8|e4m3|e5m2|f8e4m3)"
#define INTEGER "(triton[.]language[.])?u?int(32|64)"
#define POINTER "(triton[.]language[.])?pointer"
#define COMPILER "(/[a-z0-9/.]*/)?([a-z0-9]*linux gnu)?(gcc|cc|clang)[0-9]*"

/* How far a wording's second half may be from its first: in the same message, or further down a traceback. */
enum { IN_MESSAGE = 160, IN_TRACEBACK = 500 };

static const char *const evidence[SYMPTOM_COUNT] = {
    [SAW_INVALID_IMAGE] = "the driver refused a kernel image as invalid",
    [SAW_OLD_DRIVER] = "the CUDA runtime found the driver too old",
    [SAW_MISSING_ENTRY] = "the driver lacks a function that Triton calls",
    [SAW_NEW_PTX] = "PTX was refused for its version",
    [SAW_INVALID_PTX] = "the driver refused PTX as invalid",
    [SAW_OLD_GPU] = "the GPU was refused as too old for Triton",
    [SAW_MISSING_INSTRUCTION] = "Triton asked for an instruction that the target lacks",
    [SAW_COMPILER_CRASH] = "Triton's compiler failed inside",
    [SAW_UNKNOWN_TARGET] = "the assembler does not know the GPU's target",
    [SAW_UNKNOWN_CAPABILITY] = "Triton's compiler does not know the GPU's capability",
    [SAW_UNKNOWN_PROCESSOR] = "Triton's LLVM does not know the GPU's target",
    [SAW_MISSING_BF16] = "bf16 was refused",
    [SAW_MISSING_FP8] = "fp8 was refused",
    [SAW_NO_BINARY] = "a binary holds no code for the GPU",
    [SAW_NO_TRITON_BINARY] = "Triton's kernel was built for another GPU",
    [SAW_INVALID_FUNCTION] = "the CUDA runtime could not find a kernel in its binary",
    [SAW_OLD_TOOLKIT] = "a build was refused a GPU's architecture",
    [SAW_FOREIGN_CONTEXT] = "the launch used a context or stream that is not valid there",
    [SAW_FOREIGN_POINTER] = "Triton could not reach a pointer argument",
    [SAW_ILLEGAL_ACCESS] = "a kernel made an illegal memory access",
    [SAW_REFUSED_LAUNCH] = "the driver refused an argument of a launch",
    [SAW_POINTER_FOR_INTEGER] = "the kernel has a pointer to an integer where it expects the integer",
    [SAW_POINTER_OPERAND] = "the kernel did arithmetic that a pointer does not allow",
    [SAW_NO_LIBCUDA] = "the driver's library was not found",
    [SAW_NO_LDCONFIG] = "ldconfig was not found",
    [SAW_NO_BACKEND] = "Triton found no GPU driver",
    [SAW_NO_COMPILER] = "no working C compiler was found",
    [SAW_NO_HEADERS] = "Python's C headers were not found",
    [SAW_FAILED_BUILD] = "Triton's build of its launcher failed",
    [SAW_FOREIGN_EXTENSION] = "a compiled extension does not link against this torch",
    [SAW_UNLOADABLE_EXTENSION] = "a compiled extension cannot be loaded",
    [SAW_MISSING_EXTENSION] = "a function of one of Mamba's extensions is not there",
    [SAW_MISSING_INTERNALS] = "a part of Triton that was asked for is not there",
    [SAW_MISSING_API] = "a part of Triton's public API is not there",
    [SAW_EMPTY_TRITON] = "the module triton lacks its basic names",
    [SAW_REFUSED_TRITON] = "torch.compile found no Triton that it can use",
    [SAW_FAILED_INDUCTOR] = "torch.compile failed where it meets Triton",
    [SAW_SHARED_MEMORY] = "a kernel asked for more shared memory than the GPU has",
    [SAW_SHORT_OF_SHARED] = "something ran short of shared memory",
    [SAW_BAD_CACHE] = "a file in Triton's cache could not be written or read",
    [SAW_UNREADABLE_FILE] = "Triton could not read a file",
    [SAW_UNMAPPED_LAUNCHER] = "a library in Triton's cache could not be mapped",
    [SAW_BROKEN_DRIVER] = "the driver's parts do not work together",
    [SAW_NO_JIT] = "the driver's JIT is missing or switched off",
    [SAW_UNKNOWN_PTXAS] = "Triton does not know the version of its ptxas",
    [SAW_FULL_GPU] = "the GPU ran out of memory",
};

typedef struct {
    Symptom symptom;
    const char *pattern;
    const char *path; /* Must be in the path that the message goes on to name. */
    const char *then; /* Must follow within `reach` characters. */
    int reach;
    bool is_words; /* Where a longer word would mean something else, as "-lcudart" does. */
} Wording;

static const Wording wordings[] = {
    {.symptom = SAW_INVALID_IMAGE,
     .pattern = "kernel image(is)?invalid|invalid(device)?kernel image|cuda error invalid(image|source)"},
    {.symptom = SAW_INVALID_IMAGE, .pattern = "triton error [[]cuda]:(200|300)", .is_words = true},
    {.symptom = SAW_OLD_DRIVER,
     .pattern = "driver on your system is too old|driver version is insufficient|"
                "cuda error insufficient driver|requires a newer(cuda)?driver|"
                "not supported in the installed cuda driver"},
    {.symptom = SAW_MISSING_ENTRY,
     .pattern = "(undefined symbol:|failed to retrieve)cu(tensor map|launch kernel ex|occupancy max active "
                "clusters)"},
    {.symptom = SAW_NEW_PTX,
     .pattern = "unsupported [.]version|unsupported ptx(isa)?version|compiled with an unsupported toolchain|"
                "ptx(isa)?[.]?version [0-9.]+ is(newer|higher|too new|not supported)"},
    {.symptom = SAW_NEW_PTX, .pattern = CUDA_CODE "222", .is_words = true},
    {.symptom = SAW_INVALID_PTX, .pattern = "invalid ptx|ptx jit compilation failed"},
    {.symptom = SAW_OLD_GPU,
     .pattern =
         "too old to be supported by(the)?triton|gpu too old for triton|triton only supports devices of|"
         "triton(only supports|requires)[a-z]*capability|assertion[(]?compute capability>"},
    {.symptom = SAW_MISSING_INSTRUCTION,
     .pattern = "requires [.]target sm|not supported on [.]target|unexpected mma layout version|"
                "cannot select:intrinsic%llvm[.]nvvm"},
    {.symptom = SAW_MISSING_INSTRUCTION,
     .pattern = "cannot select:",
     .then = "nvvm|nvptx",
     .reach = IN_MESSAGE},
    {.symptom = SAW_COMPILER_CRASH,
     .pattern = "map::at|invalid map<|passmanager::run failed|mma > mma layout conversion|llvm error|"
                "unsupported conversion from f16 to f16|failed to legalize|"
                "internal triton ptx codegen error"},
    {.symptom = SAW_UNKNOWN_TARGET,
     .pattern = "is not defined for option gpu name|does not support [.]target|unsupported [.]target|"
                "unknown gpu name sm"},
    {.symptom = SAW_UNKNOWN_CAPABILITY, .pattern = "compute capability not supported"},
    {.symptom = SAW_UNKNOWN_PROCESSOR, .pattern = "sm" NUMBER "[af]? is not a recogni[zs]ed processor"},
    {.symptom = SAW_OLD_TOOLKIT, .pattern = "unsupported gpu architecture|unknown cuda arch"},

    {.symptom = SAW_MISSING_BF16,
     .pattern = PTX_FEATURE "bf16[a-z0-9.]*requires [.]target|" BF16 "(x2)?" IS_REFUSED "|"
                            "(not|t)supports?" BF16 "|" UNSUPPORTED BF16},
    {.symptom = SAW_MISSING_BF16, .pattern = "cannot select:", .then = BF16, .reach = IN_MESSAGE},
    {.symptom = SAW_MISSING_FP8,
     .pattern =
         PTX_FEATURE "(e4m3|e5m2)[a-z0-9.]*requires [.]target|" FP8 "(e4nv|e5|e4m3fn|fn|nv|x2)?" IS_REFUSED
                     "|(not|t)supports?" FP8 "|" UNSUPPORTED FP8},

    {.symptom = SAW_NO_TRITON_BINARY, .pattern = "triton error [[]cuda]: no kernel image"},
    {.symptom = SAW_NO_BINARY,
     .pattern = "no kernel image|no binary for gpu|is not compatible with the current pytorch|"
                "pytorch no longer supports this gpu|ccs this version of pytorch was built for|"
                "cuda capability supported by this(version of pytorch|library)"},
    {.symptom = SAW_NO_BINARY, .pattern = CUDA_CODE "209", .is_words = true},
    {.symptom = SAW_INVALID_FUNCTION, .pattern = "cuda error:? invalid device function"},

    {.symptom = SAW_FOREIGN_CONTEXT,
     .pattern = "context is destroyed|invalid device context|cuda error invalid(context|handle)|"
                "triton error [[]cuda]: invalid resource handle"},
    {.symptom = SAW_FOREIGN_POINTER, .pattern = "(cannot|can t)be accessed from triton"},
    {.symptom = SAW_ILLEGAL_ACCESS, .pattern = "illegal memory access|cuda error illegal address"},
    {.symptom = SAW_REFUSED_LAUNCH,
     .pattern = "triton error [[]cuda]: invalid argument|cuda error: invalid resource handle"},

    {.symptom = SAW_POINTER_FOR_INTEGER,
     .pattern = "operands of types?(" POINTER "<u?int(32|64)>? and (" INTEGER "|" POINTER "<u?int)|" INTEGER
                "and" POINTER "<u?int)|unexpected type pointer<u?int(32|64)>"},
    {.symptom = SAW_POINTER_FOR_INTEGER,
     .pattern = "must(all)?be int(s|egers)",
     .then = "pointer<u?int",
     .reach = IN_MESSAGE},
    {.symptom = SAW_POINTER_OPERAND,
     .pattern =
         "operands of types?([a-z0-9.]*and)?" POINTER "<|(unexpected type|cannot(cast|convert))pointer<|"
         "pointer type object has no attribute(int|primitive|fp mantissa)|"
         "cannot add pointers together"},

    {.symptom = SAW_NO_LIBCUDA,
     .pattern = "libcuda[.]so([.]1)?:?(cannot|can not|could not|not found|no such|is missing|was not found)|"
                "(os|import)error: libcuda[.]so|symlink of libcuda[.]so|cannot open(input)?file cuda[.]lib|"
                "undefined symbol: cu(module|device get|ctx|func|pointer get|get error)"},
    {.symptom = SAW_NO_LIBCUDA,
     .pattern = "(cannot|could not|couldn t|can t|unable to|failed "
                "to)(find|load|open|locate)(library)?(l:)?(lcuda|libcuda)|"
                "ld([.]gold|[.]lld)?:[a-z]*lcuda|library not found:l?cuda|undefined symbol: cu launch kernel",
     .is_words = true},
    {.symptom = SAW_NO_LDCONFIG,
     .pattern = "(no such file or directory|permission denied):(/usr)?(/sbin/)?ldconfig|"
                "ldconfig:(command)?not found"},
    {.symptom = SAW_NO_BACKEND, .pattern = "0 active drivers|found no nvidia driver", .is_words = true},
    {.symptom = SAW_NO_HEADERS,
     .pattern =
         ":python[.]h:|(python|pyconfig)[.]h(:[^0-9]|(file)?not found|no such|is missing)|"
         "(include file:?|missing|cannot find)python[.]h|include<python[.]h>[~^]*compilation terminated"},
    {.symptom = SAW_NO_COMPILER,
     .pattern =
         "(failed to|cannot|could not|unable to)find a? c compiler|no working c([+][+])?compiler|"
         "compiler:cl is not found|(stdlib|stdio|limits|assert)[.]h:no such file|cannot find crti[.]o"},
    {.symptom = SAW_NO_COMPILER,
     .pattern = "(no such file or directory|not found|permission denied):" COMPILER
                "|(gcc|cc|clang):(command)?not found|"
                "(cannot execute|trying to exec)(cc1|as)",
     .is_words = true},
    {.symptom = SAW_FAILED_BUILD,
     .pattern = "calledprocesserror: command [[]",
     .then = "cuda utils|triton launcher|/main[.]c",
     .reach = IN_TRACEBACK},
    {.symptom = SAW_FAILED_BUILD,
     .pattern = "triton/(runtime|common)/build[.]py",
     .then = "filenotfounderror",
     .reach = IN_TRACEBACK},

    {.symptom = SAW_FOREIGN_EXTENSION,
     .pattern = "(undefined symbol|symbol not found):(znk?|zt[iv]n)?"
                "(3c10|2at|5torch|6caffe2|c10::|at::|torch::|thp(variable|dtype|device))|"
                "[.]so:[a-z]*:z[a-z0-9]*(3c10|2at|5torch)" NUMBER},
    {.symptom = SAW_FOREIGN_EXTENSION,
     .pattern = EXTENSION,
     .then = "(glibcxx|cxxabi)[0-9.]+ not found",
     .reach = IN_MESSAGE},
    {.symptom = SAW_UNLOADABLE_EXTENSION,
     .pattern = "dll load failed while importing" EXTENSION "|" EXTENSION "[a-z0-9.]*:undefined symbol"},
    {.symptom = SAW_UNLOADABLE_EXTENSION,
     .pattern = "import" EXTENSION,
     .then = "(libcudart|libc10|libtorch)[a-z0-9.]*:cannot open",
     .reach = IN_MESSAGE},
    {.symptom = SAW_MISSING_EXTENSION,
     .pattern = "nonetype object has no attribute causal conv1d|no module named (causal conv1d|"
                "selective scan cuda)|name (selective scan|causal conv1d) cuda is not defined|"
                "causal conv1d (fwd|bwd|update)[(][)]: incompatible function arguments|"
                "causal conv1d cuda is not available"},
    {.symptom = SAW_MISSING_EXTENSION,
     .pattern = "causal conv1d (fwd function|bwd function|update function|fn|update)",
     .then = "nonetype object is not callable",
     .reach = IN_TRACEBACK},

    {.symptom = SAW_MISSING_INTERNALS,
     .pattern = "cannot import name [a-z0-9]+ from triton|module triton[a-z.]*has no attribute|"
                "no module named triton[.][a-z]|astsource[.]init[(][)]got an unexpected|"
                "(compiledkernel|kernelmetadata|jitfunction|astsource|attrsdescriptor)(object)?"
                "has no attribute"},
    {.symptom = SAW_MISSING_API,
     .pattern = "module triton([.](language|tools|testing)[a-z.]*)?has no attribute|"
                "no module named triton[.](ops|tools|language|experimental)|"
                "cannot import name [a-z0-9]+ from triton([(]|[.]language|[.]tools)"},
    {.symptom = SAW_EMPTY_TRITON,
     .pattern = "module triton has no attribute (jit|language|autotune|heuristics|cdiv|config|version)",
     .is_words = true},
    {.symptom = SAW_REFUSED_TRITON, .pattern = "cannot find a working triton|tritonmissing"},
    {.symptom = SAW_FAILED_INDUCTOR,
     .pattern = "torch/inductor/[a-z/]*(triton|hints)",
     .then = "(type|attribute|import)error",
     .reach = IN_TRACEBACK},
    {.symptom = SAW_FAILED_INDUCTOR,
     .pattern = "(type|attribute|import)error",
     .then = "torch/inductor/[a-z/]*(triton|hints)",
     .reach = IN_MESSAGE},

    /* Inductor names the kernel in place of the resource, but no other limit has five digits. */
    {.symptom = SAW_SHARED_MEMORY,
     .pattern = "out of resources?[:,]?shared|uses too much shared(data|memory)|"
                "required:?[0-9,]+hardware limit:?[0-9]{2,3},?[0-9]{3}|"
                "outofresources[(][0-9]+,[0-9]+,shared|does not support shared memory of" NUMBER},
    {.symptom = SAW_SHORT_OF_SHARED,
     .pattern = "out of shared memory|(exceeds|exceeded|not enough|insufficient)(the)?"
                "(available|maximum)?shared memory"},

    {.symptom = SAW_BAD_CACHE, .pattern = OS_ERROR, .path = CACHE},
    {.symptom = SAW_BAD_CACHE,
     .pattern = "triton/runtime/cache[.]py|makedirs[(]self[.]cache dir",
     .then = OS_ERROR,
     .reach = IN_TRACEBACK},
    {.symptom = SAW_BAD_CACHE,
     .pattern = "triton/compiler/compiler[.]py",
     .then = "filenotfounderror:[^/]*/[a-z0-9/.]*[.](json|cubin|ttir|ttgir|llir)",
     .reach = IN_TRACEBACK},
    {.symptom = SAW_BAD_CACHE,
     .pattern =
         "could not create or locate cache dir|" CACHE "[a-z0-9/.]*[.]so:(cannot(open|stat)|file too short|"
         "invalid elf)"},
    {.symptom = SAW_BAD_CACHE,
     .pattern = "[.]triton",
     .then = "could not determine home directory",
     .reach = IN_TRACEBACK},
    {.symptom = SAW_UNREADABLE_FILE,
     .pattern = "triton/(compiler|runtime)/",
     .then = "stale(nfs)?file handle|jsondecodeerror",
     .reach = IN_TRACEBACK},
    {.symptom = SAW_UNMAPPED_LAUNCHER, .pattern = CACHE "[a-z0-9/.]*[.]so:failed to map"},

    {.symptom = SAW_BROKEN_DRIVER,
     .pattern = "driver/library version mismatch|unsupported display driver|"
                "forward compatibility was attempted|communicate with the nvidia driver|"
                "cuda error system driver mismatch|failed to initialize nvml"},
    {.symptom = SAW_NO_JIT,
     .pattern = "jit compiler(library)?not found|jit compilation(was)?disabled|"
                "libnvidia ptxjitcompiler[.]so([.]1)?:cannot"},
    {.symptom = SAW_UNKNOWN_PTXAS, .pattern = "triton only support cuda 10[.]0 or higher"},
    {.symptom = SAW_FULL_GPU, .pattern = "cuda(error)?]?:?out of memory|(torch|cuda)[.]outofmemoryerror"},
};

/* The first path after `at` in the same message, up to the space or the quotation mark that ends it. */
static Excerpt find_named_path(Paste *paste, int at) {
    Excerpt path = {at, at};
    int end = match_at(paste, at, "[^/]*:([a-z]:)?[~.]*/");
    if (end == NOWHERE)
        return path;
    path = (Excerpt){end - 1, end};
    while (path.end < paste->length && !(paste->gaps[path.end] & GAP_SPACE) &&
           (!starts_line(paste, path.end) || paste->gaps[path.end] & GAP_WRAP))
        path.end++;
    return path;
}

/* The end of the whole wording whose first half was found, or NOWHERE. */
static int complete_wording(Paste *paste, const Wording *wording, Excerpt found) {
    if (wording->path && !contains(paste, find_named_path(paste, found.end), wording->path))
        return NOWHERE;
    if (wording->then && !find_in(paste, after(found.end, wording->reach), wording->then, &found))
        return NOWHERE;
    return found.end;
}

/* A traceback shows code that holds a message, and people speak of errors that they do not have. */
static bool has_happened(Paste *paste, Excerpt message) {
    static const char in_code[] = "(raise [a-z.]+[(]|msg[+]?=|assert [^:]*,)f?[a-z]*";
    static const char supposed[] =
        "(if you|unless you|no longer|used to|do not|don t|never)(see|get|hit|have)"
        "(the|an?|this)?(error)?:?([a-z]*error:?)?(triton error[[]cuda]:)?(device)?";
    static const char denied[] = "(not|unlike|different from)(the|an?)(usual|same|known)?(case of|as)?";
    static const char past[] =
        "(error|message)?(is gone|is now gone|went away|disappeared|was fixed|is fixed)";
    if (paste->marks[message.end - 1] & MARK_LISTING)
        return false;
    Excerpt line = line_around(paste, message.start);
    Excerpt code;
    bool is_code =
        find_words_in(paste, line, in_code, &code) && code.start < message.start && code.end >= message.start;
    return !is_code && !follows_words(paste, message.start, supposed) &&
           !follows_words(paste, message.start, denied) && !precedes_words(paste, message.end, past);
}

/* Libraries warn of these, work round them and go on. */
static bool can_be_survived(Symptom symptom) {
    switch (symptom) {
    case SAW_MISSING_BF16:
    case SAW_MISSING_FP8:
    case SAW_NO_LIBCUDA:
    case SAW_NO_COMPILER:
    case SAW_SHARED_MEMORY:
    case SAW_BAD_CACHE: return true;
    default: return false;
    }
}

static bool is_warning_before_error(Paste *paste, Excerpt message, int last_error) {
    Excerpt line = line_around(paste, message.start);
    return last_error >= line.end &&
           contains(paste, line, "warning|dlerror|ignoring|skipping($|[^i])|fall(ing)?back");
}

static void find_wording(Paste *paste, Mentions *mentions, const Wording *wording, int last_error) {
    bool (*find)(Paste *, const char *, Excerpt *) = wording->is_words ? find_next_words : find_next;
    for (Excerpt found = {0}; find(paste, wording->pattern, &found);) {
        Excerpt message = {found.start, complete_wording(paste, wording, found)};
        if (message.end == NOWHERE || !has_happened(paste, message))
            continue;
        Symptom symptom = wording->symptom;
        bool is_warning = is_warning_before_error(paste, message, last_error);
        if (is_warning && can_be_survived(symptom))
            continue;
        /* The error may come from the lack of that extension, or have nothing to do with it. */
        if (is_warning && symptom == SAW_FOREIGN_EXTENSION)
            symptom = SAW_UNLOADABLE_EXTENSION;
        Mention mention = {
            .subject = OF_SYMPTOM, .at = found.start, .symptom = symptom, .evidence = evidence[symptom]};
        PUSH(paste->compiler, *mentions, mention);
    }
}

void find_symptoms(Paste *paste, Mentions *mentions) {
    int last_error = NOWHERE;
    for (Excerpt found = {0}; find_next(paste, "error:|traceback [(]most", &found);)
        last_error = found.start;
    for (int i = 0; i < COUNT_OF(wordings); i++)
        find_wording(paste, mentions, &wordings[i], last_error);
}

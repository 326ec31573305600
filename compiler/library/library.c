/* Takes a model through the pipeline once for each target, and then through code generation. */
#include "library/library.h"

#include "cost/costs.h"
#include "formats/elf_file.h"
#include "library/api.h"
#include "support/table.h"

#include <string.h>

typedef LIST(Target) TargetList;

/* One step for one variant. */
typedef struct {
    Library *library;
    Variant *variant;
} Job;

/* Orders the CPUs of one architecture: by vector width, dot products, and number of features. */
static int64_t demands(const Target *target)
{
    int64_t features = 0;
    for (const char *at = target->features; *at; at++)
        features += *at == '+';
    return ((int64_t)target->vector_bytes * 16 + target->dot.group) * 65536 + features;
}

/* Vectors of any width can read panels that are a cache line across, so those ship once. */
static void agree_on_panels(TargetList targets)
{
    const Target *least = &targets.items[0], *most = &targets.items[targets.count - 1];
    if (least->object_format != OBJECT_ELF || least->vector_bytes == most->vector_bytes ||
        least->has_scarce_ram)
        return;
    for (int i = 0; i < targets.count; i++)
        targets.items[i].panel_columns = CACHE_LINE_BYTES / sizeof(float);
}

static TargetList parse_targets(Context *context, const Options *options)
{
    TargetList targets = {0};
    char *names = format_string(context, "%s", options->targets);
    for (const char *name; (name = strsep(&names, ","));) {
        Target target = target_configure(context, name, options->overrides);
        if (options->schedule.uses_xnnpack && target.system != SYSTEM_LINUX &&
            target.system != SYSTEM_ANDROID)
            fail(context, "--kernels xnnpack needs a Linux target, and %s is %s", target.name,
                 target.triple);
        if (options->emits_shared && !can_be_shared(&target))
            fail(context,
                 "--emit shared needs position-independent code for Linux on x86-64 or AArch64, "
                 "and %s is %s. Elsewhere, link the archive with `cc -shared`",
                 target.name, target.triple);
        target = options->emits_c ? target_without_simd(target) : target;
        for (int i = 0; i < targets.count; i++)
            if (strcmp(targets.items[i].triple, target.triple) != 0 ||
                !strcmp(targets.items[i].name, target.name))
                fail(context,
                     "targets in one archive must be different CPUs of one triple, but "
                     "%s is %s and %s is %s",
                     targets.items[i].name, targets.items[i].triple, name, target.triple);
        PUSH(context, targets, target);
        int at = targets.count - 1;
        for (; at > 0 && demands(&targets.items[at - 1]) > demands(&target); at--)
            targets.items[at] = targets.items[at - 1];
        targets.items[at] = target;
    }

    ASSERT(targets.count > 0); /* even an empty list has one name */
    if (targets.count > 1 && options->has_weights_file)
        fail(context,
             "--weights-file needs a single target, as each packs its weights differently");
    if (targets.count > 1 && options->schedule.ram_count > 1)
        fail(context, "several arenas need a single target, as each would share them differently");
    if (options->weights_section && targets.items[0].object_format != OBJECT_ELF)
        fail(context, "--weights-section needs a target with ELF objects");
    agree_on_panels(targets);
    return targets;
}

/* Each variant has its own context, because passes narrow the sizes in theirs. */
static void for_each_variant(Library *library, void (*step)(void *job))
{
    for (int i = 0; i < library->variants.count; i++) {
        Job job = {library, &library->variants.items[i]};
        Context *context = job.variant->compilation->context;
        if (context_try(context, step, &job) != STATUS_OK)
            fail_verbatim(library->context, context->error);
    }
}

/* Only in an ELF object are the weights a symbol that another object can use. */
static bool shares_weights(const Library *library)
{
    return library_compilation(library)->target.object_format == OBJECT_ELF &&
           !library->options->emits_c;
}

static void schedule_variant(void *data)
{
    const Job *job = data;
    Variant *variant = job->variant;
    if (variant > job->library->variants.items && shares_weights(job->library))
        variant->compilation->earlier = &variant[-1].compilation->lowered;
    run_pipeline(variant->compilation, LAST_PASS);
}

static void lay_out(Library *library)
{
    double start = seconds_now();
    int together = shares_weights(library) ? library->variants.count : 1;
    for (int i = 0; i < library->variants.count; i += together)
        lay_out_variants(&library->variants.items[i], together);
    show_timing(library->options, "lay out", start);
}

static void count_variant(void *data)
{
    const Job *job = data;
    const Variant *variant = job->variant;
    const Lowered *lowered = &variant->compilation->lowered;
    Figures *f = &job->library->figures;
    for (int i = 0; i < lowered->entries.count; i++)
        f->live = max_int(f->live, lowered->entries.items[i].live_bytes);
    f->arena = 0;
    for (int i = 0; i < lowered->plan->arena_count; i++) { /* C has no empty arrays */
        f->arenas[i] =
            max_int(max_int(f->arenas[i], plan_arena_bytes(lowered->plan, i)), INGOT_ALIGNMENT);
        f->arena += f->arenas[i];
    }
    f->worker_arena = lowered->plan->scratch_arena;
    f->worker = max_int(f->worker, lowered->plan->scratch_bytes);
    f->state = max_int(f->state, (int64_t)variant->layout.state_bytes);
    f->weights += variant->owner == variant ? variant->weights.bytes : 0;
    f->steps = (int)max_int(f->steps, lowered->steps.count);
}

static Member *add_member(Library *library, const char *stem, Object object)
{
    Context *context = library->context;
    const Target *target = &library_compilation(library)->target;
    if (target->object_format == OBJECT_ELF) {
        ElfFile file = elf_open(context, object.bytes);
        library->figures.code += elf_loaded_bytes(&file);
    } else {
        library->figures.code += (int64_t)object.bytes.length;
    }
    PUSH(context, library->members, (Member){.name = format_string(context, "%s.o", stem), object});
    return &library->members.items[library->members.count - 1];
}

static Member *add_module(Library *library, const LoopModule *module, const Target *target,
                          const char *prefix)
{
    const Options *options = library->options;
    CodegenOptions how = {.prefix = format_string(library->context, "%s_", prefix),
                          .optimize_size = options->schedule.optimize_size};
    show_progress(options, "generate code");
    double start = seconds_now();
    Member *member = add_member(library, prefix, codegen_object(module, target, how));
    show_timing(options, "generate code", start);
    show_progress(options, NULL);
    for (int i = 0; i < module->functions.count; i++)
        if (module->functions.items[i]->is_exported)
            PUSH(library->context, member->exports, module->functions.items[i]->name);
    return member;
}

static void generate_variant(void *data)
{
    Library *library = ((Job *)data)->library;
    const Variant *variant = ((Job *)data)->variant;
    const Compilation *c = variant->compilation;
    Figures *f = &library->figures;
    bool holds_weights =
        variant->owner == variant && variant->weights.bytes && !library->options->has_weights_file;
    bool inlines_weights =
        holds_weights && (library->options->emits_c || c->target.object_format != OBJECT_ELF);
    f->texts += api_build_variant(library, variant, inlines_weights);
    if (library->options->emits_c)
        return;
    Member *member = add_module(library, c->lowered.module, &c->target, variant->prefix);
    f->stack = max_int(f->stack, member->object.stack_bytes);
    if (inlines_weights) {
        f->code -= variant->weights.bytes;
    } else if (holds_weights) {
        member->variant = variant;
        PUSH(library->context, member->exports, weights_symbol(variant));
    }

    const char *check = format_string(c->context, "%s_cpu_supported", variant->prefix);
    member = add_member(library, check, codegen_cpu_check(c->context, &c->target, check));
    PUSH(library->context, member->exports, check);
}

Library *library_build(Context *context, const Options *options)
{
    Library *library = NEW(context, Library);
    *library = (Library){.context = context, .options = options, .tag = ""};
    last_dumped_pass(context, options); /* a misspelt name fails before any work is done */
    TargetList targets = parse_targets(context, options);
    for (int i = 0; i < targets.count; i++) {
        Context *own = i == 0 ? context : context_beside(context);
        PUSH(context, library->variants,
             (Variant){.compilation = compilation_new(own, options, &targets.items[i])});
    }
    for_each_variant(library, schedule_variant);
    lay_out(library);
    for_each_variant(library, count_variant);
    library->name = library_name(context, options, &library_compilation(library)->model);
    for (int i = 0; i < targets.count; i++) {
        const char *cpu = identifier(context, targets.items[i].name, "cpu");
        library->variants.items[i].prefix =
            targets.count == 1 ? library->name
                               : format_string(context, "%s_%s", library->name, cpu);
    }
    check_ram(library);

    name_signatures(library);
    /* A shared object may be replaced under a program, by any with the same entry points. */
    const char *header = options->emits_shared ? interface_text(library) : header_text(library);
    library->tag = format_string(context, "%08x", (uint32_t)hash_bytes(0, header, strlen(header)));
    for_each_variant(library, generate_variant);
    Figures *f = &library->figures;
    if (targets.count > 1) {
        LoopModule *dispatcher = api_build_dispatcher(library, &f->texts);
        f->stack +=
            add_module(library, dispatcher, &targets.items[0], library->name)->object.stack_bytes;
    }
    f->code += helper_bytes(library);
    f->flash = f->code + (options->has_weights_file ? 0 : f->weights);
    check_flash(library);
    return library;
}

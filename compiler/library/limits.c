/* Holds a library to --ram-limit, --arena, --flash-limit and its target's address space, and says
 * what takes the room. */
#include "formats/elf_file.h"
#include "library/describe.h"
#include "library/library.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

enum { CULPRITS_SHOWN = 8 };

typedef struct {
    int64_t bytes;
    const char *what;
} Culprit;

typedef LIST(Culprit) CulpritList;

static int largest_first(const void *x, const void *y)
{
    const Culprit *a = x, *b = y;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes)
                                : strcmp(a->what, b->what);
}

static const char *culprits_text(Context *context, CulpritList culprits)
{
    Text text = text_new(context);
    if (culprits.count)
        qsort(culprits.items, (size_t)culprits.count, sizeof(Culprit), largest_first);
    for (int i = 0; i < culprits.count && i < CULPRITS_SHOWN && culprits.items[i].bytes; i++)
        text_print(&text, "\n  %10s  %s", bytes_text(context, culprits.items[i].bytes),
                   culprits.items[i].what);
    return text.data;
}

static int fullest_step(const Lowered *lowered, const Entry *entry)
{
    int64_t *changes = NEW_ARRAY(lowered->module->context, int64_t, lowered->steps.count + 2);
    for (int i = 0; i < entry->allocations.count; i++) {
        const Allocation *a = &entry->allocations.items[i];
        changes[max_int(0, min_int(a->first_step, lowered->steps.count))] += a->bytes;
        changes[max_int(0, min_int(a->last_step, lowered->steps.count)) + 1] -= a->bytes;
    }
    int fullest = 0;
    int64_t live = 0, most = 0;
    for (int step = 0; step < lowered->steps.count; step++) {
        live += changes[step];
        if (live + lowered->steps.items[step].scratch_bytes > most) {
            most = live + lowered->steps.items[step].scratch_bytes;
            fullest = step;
        }
    }
    return fullest;
}

static CulpritList ram_culprits(Context *context, const Lowered *lowered)
{
    const Entry *entry = &lowered->entries.items[0];
    for (int i = 1; i < lowered->entries.count; i++)
        if (lowered->entries.items[i].arena_bytes > entry->arena_bytes)
            entry = &lowered->entries.items[i];
    CulpritList culprits = {0};
    int step = fullest_step(lowered, entry);
    for (int i = 0; i < entry->allocations.count; i++) {
        const Allocation *a = &entry->allocations.items[i];
        if (a->first_step <= step && step <= a->last_step)
            PUSH(context, culprits, (Culprit){a->bytes, allocation_text(context, a)});
    }
    if (step < lowered->steps.count) {
        const Step *s = &lowered->steps.items[step];
        const char *what = format_string(context, "scratch of kernel %s", s->name);
        PUSH(context, culprits,
             (Culprit){s->scratch_bytes, described(context, what, step_source(s))});
    }
    for (int i = 0; i < lowered->plan->state.count; i++) {
        const Segment *s = &lowered->plan->state.items[i];
        PUSH(context, culprits,
             (Culprit){s->bytes, format_string(context, "state %s", s->name ? s->name : "")});
    }
    return culprits;
}

static int64_t address_space(const Library *library)
{
    return library_compilation(library)->target.pointer_bytes == 8 ? INT64_MAX : INT32_MAX;
}

void check_ram(const Library *library)
{
    Context *context = library->context;
    const Figures *f = &library->figures;
    int64_t asked = library->options->schedule.ram_limit_bytes;
    int64_t limit = min_int(asked ? asked : INT64_MAX, address_space(library));
    const Lowered *lowered =
        &library->variants.items[library->variants.count - 1].compilation->lowered;
    const ScheduleOptions *options = &library->options->schedule;
    int last = options->ram_count - 1;
    if (f->arena + f->state <= limit && last >= 0 && f->arenas[last] > options->rams[last].bytes)
        fail(context,
             "the model needs %lld bytes in the arena %s%s, but --arena gives it %lld. At its "
             "fullest the RAM holds:%s\nSmaller inputs, --max or --quantize need less.",
             (long long)f->arenas[last], options->rams[last].name,
             last ? " for what those before it cannot hold" : "",
             (long long)options->rams[last].bytes,
             culprits_text(context, ram_culprits(context, lowered)));
    if (f->arena + f->state <= limit)
        return;
    fail(context,
         "the model needs %lld bytes of RAM (arena %s, state %s), but %s is %lld. At its fullest "
         "the RAM holds:%s\nSmaller inputs, --max or --quantize need less.",
         (long long)f->arena + f->state, bytes_text(context, f->arena),
         bytes_text(context, f->state),
         limit == asked ? "--ram-limit" : "the limit on a 32-bit target", (long long)limit,
         culprits_text(context, ram_culprits(context, lowered)));
}

static void add_kernel_code(Context *context, const Member *member, CulpritList *culprits)
{
    ElfFile file = elf_open(context, member->object.bytes);
    for (int i = 0; i < file.symbol_count; i++)
        if (ELF64_ST_TYPE(file.symbols[i].st_info) == STT_FUNC)
            PUSH(context, *culprits,
                 (Culprit){(int64_t)file.symbols[i].st_size,
                           format_string(context, "code of %s", elf_symbol_name(&file, i))});
}

void check_flash(const Library *library)
{
    Context *context = library->context;
    const Figures *f = &library->figures;
    const Compilation *c = library_compilation(library);
    int64_t asked = library->options->flash_limit_bytes;
    int64_t limit = min_int(asked ? asked : INT64_MAX, address_space(library));
    if (f->flash <= limit && f->weights <= address_space(library))
        return;
    CulpritList culprits = {0};
    for (int i = 0; i < c->lowered.steps.count && f->flash != f->code; i++) {
        const Step *step = &c->lowered.steps.items[i];
        const char *what = format_string(context, "weights of kernel %s", step->name);
        PUSH(context, culprits,
             (Culprit){step->weight_bytes, described(context, what, step_source(step))});
    }
    for (int i = 0; i < library->members.count && c->target.object_format == OBJECT_ELF; i++)
        add_kernel_code(context, &library->members.items[i], &culprits);
    fail(context,
         "the model needs %lld bytes of flash (code %s, weights %s), but %s is %lld. The largest "
         "parts are:%s\n--optimize size, --quantize or --weights-file need less.",
         (long long)f->flash, bytes_text(context, f->code), bytes_text(context, f->weights),
         limit == asked ? "--flash-limit" : "the limit on a 32-bit target", (long long)limit,
         culprits_text(context, culprits));
}

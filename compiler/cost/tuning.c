/* Names each question so that the same layer has the same name in any model and on any machine,
 * and looks its answer up. */
#include "cost/tuning.h"

#include "cost/estimate.h"
#include "ir/map.h"

#include <inttypes.h>
#include <string.h>

const char *const question_words[TUNE_KIND_COUNT] = {"algorithm", "bands", "tile"};

void question_add_number(Question *question, int64_t number)
{
    question->hash = hash_bytes(question->hash, &number, sizeof number);
}

void question_add_shape(Question *question, DType dtype, const Shape *shape)
{
    const char *name = dtype_name(dtype);
    question->hash = hash_bytes(question->hash, name, strlen(name));
    for (int i = 0; i < shape->rank; i++)
        question_add_number(question, size_is_constant(shape->dims[i])
                                          ? shape->dims[i]->value
                                          : -size_typical(shape->dims[i]));
}

void question_add_map(Question *question, const Map *map)
{
    question_add_number(question, map->condition != NULL);
    for (int axis = 0; axis < map->rank; axis++) {
        Size index = map->index[axis];
        for (uint32_t slots = size_slots(index); slots; slots &= slots - 1) {
            int slot = __builtin_ctz(slots);
            question_add_number(question, axis * 64 + slot);
            question_add_number(question, size_typical_at(index, slot, 1) - size_typical(index));
        }
    }
}

void question_offer(Context *context, Question *question, const char *text, bool is_promising)
{
    for (int i = 0; i < question->candidates.count && is_promising; i++)
        is_promising = strcmp(text, question->candidates.items[i].text) != 0;
    PUSH(context, question->candidates, (Candidate){text, is_promising});
}

/* Users keep these in their files, so the cost table has no part in them. Flags that change the
 * candidates do, so that one file serves builds with any. */
static const char *key_of(const Schedule *schedule, Question question)
{
    const Target *target = schedule->target;
    question_add_number(&question, schedule->options.optimize_size);
    question_add_number(&question, target->vector_bytes);
    question_add_number(&question, target->dot.group + 256 * target->panel_columns);
    return format_string(schedule->program->context, "%s %s %012" PRIx64,
                         *target->cpu ? target->cpu : "generic", question_words[question.kind],
                         question.hash >> 16);
}

int tuning_choose(const Schedule *schedule, Question question)
{
    Tuning *tuning = schedule->options.tuning;
    bool has_choice = false;
    for (int i = 1; i < question.candidates.count; i++)
        has_choice |=
            strcmp(question.candidates.items[i].text, question.candidates.items[0].text) != 0;
    if (!has_choice)
        return 0;
    question.key = key_of(schedule, question);
    const char *answer = tuning->trial ? table_get_string(tuning->trial, question.key) : NULL;
    answer = answer ? answer : table_get_string(tuning->answers, question.key);
    for (int i = 0; answer && i < question.candidates.count; i++) {
        if (!strcmp(answer, question.candidates.items[i].text)) {
            PUSH(schedule->program->context, tuning->answered, question.key);
            return i;
        }
    }
    PUSH(schedule->program->context, tuning->open, question);
    return 0;
}

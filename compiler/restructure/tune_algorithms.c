/* Offers a tuning file the algorithms that the cost table did not choose for a contraction. */
#include "cost/estimate.h"
#include "cost/tuning.h"
#include "ir/text/words.h"
#include "restructure/weight_budget.h"

static const char *algorithm_text(Context *context, Algorithm algorithm)
{
    return algorithm.number
               ? format_string(context, "%s %d", algorithm_words[algorithm.kind], algorithm.number)
               : algorithm_words[algorithm.kind];
}

/* Layers of one shape may be granted different algorithms, and then they are different questions.
 */
Option tune_algorithm(const Schedule *schedule, const Node *node, Option usual, double room,
                      const Option *options, int count)
{
    Context *context = schedule->program->context;
    const Value *result = node->results[0];
    Question q = {TUNE_ALGORITHM, .location = node->location,
                  .about = format_string(context, "%s from weights %s",
                                         shape_text(context, &result->shape),
                                         shape_text(context, &node->operands[1]->shape))};
    question_add_shape(&q, result->dtype, &result->shape);
    for (int i = 0; i < 2; i++) {
        question_add_shape(&q, node->operands[i]->dtype, &node->operands[i]->shape);
        question_add_map(&q, node->attributes.maps[i]);
    }
    question_add_number(&q, (int)usual.algorithm.kind * 64 + usual.algorithm.number);
    question_add_number(&q, schedule->options.has_full_winograd);
    question_offer(context, &q, algorithm_text(context, usual.algorithm), false);
    for (int i = 0; i < count; i++)
        question_offer(context, &q, algorithm_text(context, options[i].algorithm),
                       options[i].bytes - usual.bytes <= room &&
                           options[i].operations <=
                               costs.tried_algorithm_spread * usual.operations);
    int answer = tuning_choose(schedule, q);
    return answer && options[answer - 1].bytes - usual.bytes <= room ? options[answer - 1] : usual;
}

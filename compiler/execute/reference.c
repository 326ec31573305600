/* The reference evaluator as an executor. */
#include "execute/executor.h"
#include "ir/evaluate.h"

typedef struct {
    Executor base;
    Program *program;
    Evaluator *evaluator;
    int function;
    Array *inputs, *outputs;
} Reference;

static void evaluate(void *data)
{
    Reference *self = data;
    evaluator_run(self->evaluator, self->program->functions.items[self->function], self->inputs,
                  self->outputs);
}

static void run(Executor *base, Context *call, int function, Array *inputs, Array *outputs)
{
    Reference *self = (Reference *)base;
    self->function = function;
    self->inputs = inputs;
    self->outputs = outputs;
    if (context_try(self->program->context, evaluate, self) != STATUS_OK)
        fail_verbatim(call, self->program->context->error);
}

static void reset(Executor *base)
{
    Reference *self = (Reference *)base;
    self->evaluator = evaluator_new(self->program);
    base->seed = evaluator_seed(self->evaluator);
}

Executor *reference_executor(Program *program)
{
    Reference *self = NEW(program->context, Reference);
    *self = (Reference){.base = {run, reset, NULL}, .program = program};
    reset(&self->base);
    return &self->base;
}

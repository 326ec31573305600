/* The FMA peak comes from the same code generator as the kernels: independent chains of
 * multiply-adds, enough to hide their latency, with nothing to load. */
#include "execute/load.h"
#include "execute/measure.h"

enum { MOST_CHAINS = 24 };

Peak peak_load(Context *context, const Target *target)
{
    LoopModule *module = loop_module_new(context, target->pointer_bytes);
    LoopBuilder b = loop_function_begin(module, "ingot_peak", loop_void_type());
    b.function->is_exported = true;
    Instruction *sink = loop_parameter(&b, loop_pointer_type());
    Size turns = loop_bind(&b, loop_parameter(&b, loop_index_type(&b)), (Range){0, INT32_MAX});

    int lanes = (int)max_int(1, target->vector_bytes / 4);
    int chains = (int)min_int(MOST_CHAINS, target->vector_registers - 4);
    LoopType type = loop_type(DTYPE_F32, lanes);
    Instruction *factor = loop_load(&b, type, sink, size_constant(context, 0));
    Instruction *sums[MOST_CHAINS];
    for (int i = 0; i < chains; i++)
        sums[i] = loop_variable(&b, loop_load(&b, type, sink, size_constant(context, i + 1)));
    Size turn;
    LoopBuilder body = loop_for(&b, size_constant(context, 0), turns, 1, &turn);
    for (int i = 0; i < chains; i++) {
        Instruction *operands[] = {loop_get(&body, sums[i]), factor, factor};
        loop_set(&body, sums[i], loop_element(&body, ELEMENT_MULADD, DTYPE_F32, operands));
    }
    for (int i = 0; i < chains; i++)
        loop_store(&b, sink, size_constant(context, (int64_t)i * lanes), loop_get(&b, sums[i]));
    loop_return(&b, NULL);
    loop_function_add(module, b.function);

    Member member = {.object = codegen_object(module, target, (CodegenOptions){.prefix = "ingot"})};
    return (Peak){loaded_symbol(load_members(context, 1, &member), "ingot_peak"),
                  2.0 * lanes * chains};
}

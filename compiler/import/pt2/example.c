/* The inputs with which a model was exported. They are a torch.save of their own, which holds their
 * storages in order. Its pickle is not read, so each must be all of its storage and contiguous. */
#include "import/pt2/reader.h"

bool pt2_read_example(Reader *reader, const Scope *scope, const Function *function,
                      Example *example)
{
    Context *context = reader->context;
    const char *member = zip_file_find(reader->archive, "data/sample_inputs/model.pt");
    size_t length = 0;
    const char *bytes = member ? zip_file_read(reader->archive, member, INT32_MAX, &length) : NULL;
    if (!length)
        return false;
    ZipFile *saved = zip_file_open_bytes(context, bytes, length);
    json_t *metas = json_object_get(scope->graph, "tensor_values");
    for (int i = 0; i < function->inputs.count; i++) {
        Port port = function->inputs.items[i];
        const Value *input = function->body->parameters.items[i];
        member = zip_file_find(saved, format_string(context, "data/%d", i));
        Array array = {.dtype = input->dtype, .rank = input->shape.rank};
        for (int axis = 0; axis < array.rank; axis++)
            if (!size_example(input->shape.dims[axis], &array.dims[axis]))
                return false;
        if (!member || !pt2_is_contiguous(json_object_get(metas, port.name)))
            return false;
        array.data = zip_file_read(saved, member, INT32_MAX, &length);
        if (length != array_bytes(&array))
            return false;
        PUSH(context, example->inputs, array);
    }
    return !zip_file_find(saved, format_string(context, "data/%d", function->inputs.count));
}

#include "ir/copy.h"

Copier copier_new(Context *context)
{
    return (Copier){.values = table_new(context), .symbols = table_new(context)};
}

Value *copy_of(const Copier *copier, const Value *original)
{
    return table_get_pointer(copier->values, original);
}

static Size copy_leaf(Size leaf, void *data)
{
    const Copier *copier = data;
    if (leaf->kind == SIZE_SYMBOL)
        return table_get_pointer(copier->symbols, leaf);
    if (copier->position && leaf->value == copier->slot)
        return copier->position;
    return leaf->operands[0] == copier->old_extent
               ? size_index((int)leaf->value, copier->new_extent)
               : NULL;
}

Size copy_size(const Copier *copier, Size size)
{
    return size ? size_rewrite(size, copy_leaf, (void *)copier) : NULL;
}

Shape copy_shape(const Copier *copier, const Shape *shape)
{
    Shape copy = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        copy.dims[axis] = shape->dims[axis] == copier->old_extent
                              ? copier->new_extent
                              : copy_size(copier, shape->dims[axis]);
    return copy;
}

Map copy_map(const Copier *copier, const Map *map)
{
    Map copy = {.rank = map->rank, .condition = copy_size(copier, map->condition)};
    for (int axis = 0; axis < map->rank; axis++)
        copy.index[axis] = copy_size(copier, map->index[axis]);
    return copy;
}

static Attributes copy_attributes(const Copier *copier, Context *context, Attributes attributes)
{
    for (size_t i = 0; i < COUNT_OF(attributes.maps) && attributes.maps[i]; i++) {
        Map map = copy_map(copier, attributes.maps[i]);
        attributes.maps[i] = duplicate(context, &map, 1, sizeof map);
    }
    Size *sizes = NEW_ARRAY(context, Size, attributes.size_count);
    for (int i = 0; i < attributes.size_count; i++)
        sizes[i] = copy_size(copier, attributes.sizes[i]);
    attributes.sizes = sizes;
    attributes.size = copy_size(copier, attributes.size);
    return attributes;
}

static Size copy_symbol(const Copier *copier, Size original)
{
    Size copy = size_symbol(original->context, original->symbol->name, original->symbol->range);
    const char *name = copy->symbol->name;
    *copy->symbol = *original->symbol;
    copy->symbol->name = name;
    copy->symbol->fellow = NULL;
    copy->symbol->limit = copy_size(copier, original->symbol->limit);
    table_set_pointer(copier->symbols, original, copy);
    return copy;
}

static void copy_region(const Copier *copier, Program *program, const Region *region, Region *copy)
{
    for (int i = 0; i < region->parameters.count; i++) {
        const Value *parameter = region->parameters.items[i];
        table_set_pointer(copier->values, parameter,
                          region_add_parameter(program, copy, parameter->dtype,
                                               copy_shape(copier, &parameter->shape)));
    }
    Builder b = builder_at_end(program, copy);
    FOR_EACH_NODE (node, region)
        copy_node(copier, &b, node);
    for (int i = 0; i < region->yields.count; i++)
        PUSH(b.context, copy->yields, copy_of(copier, region->yields.items[i]));
    for (int i = 0; i < region->sizes.count; i++)
        PUSH(b.context, copy->sizes, copy_size(copier, region->sizes.items[i]));
}

Node *copy_node_apart(const Copier *copier, Builder *b, const Node *node)
{
    Node *copy =
        ir_node(b, node->op, 0, NULL, copy_attributes(copier, b->context, node->attributes));
    copy->location = node->location;
    for (int i = 0; i < node->operand_count; i++)
        node_add_operand(b->program, copy, copy_of(copier, node->operands[i]));
    for (int i = 0; i < node->symbol_count; i++)
        node_add_symbol(b->program, copy, copy_symbol(copier, node->symbols[i]));
    for (int i = 0; i < node->region_count; i++) {
        node_add_region(copy, region_new(b->program));
        copy_region(copier, b->program, node->regions[i], copy->regions[i]);
    }
    for (int i = 0; i < node->result_count; i++) {
        const Value *result = node->results[i];
        node_add_result(b->program, copy, result->dtype, copy_shape(copier, &result->shape))->name =
            result->name;
    }
    return copy;
}

Node *copy_node(const Copier *copier, Builder *b, const Node *node)
{
    Node *copy = copy_node_apart(copier, b, node);
    for (int i = 0; i < node->result_count; i++)
        table_set_pointer(copier->values, node->results[i], copy->results[i]);
    return copy;
}

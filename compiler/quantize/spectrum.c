#include "quantize/spectrum.h"

#include <math.h>

/* Silence, and then bins at many angles, from 10^-12 to 10^12. */
static double probe(int index, int part)
{
    double angle = 2.4 * index, radius = pow(10, 24.0 * (index - 1) / (PROBE_COUNT - 2) - 12);
    return index ? (float)(radius * (part ? sin(angle) : cos(angle))) : 0;
}

Spectrum *spectrum_of_transform(Context *context, const Value *transform)
{
    Spectrum *spectrum = NEW(context, Spectrum);
    *spectrum = (Spectrum){.transform = transform, .map = map_identity(&transform->shape)};
    for (int part = 0; part < 2; part++)
        for (int i = 0; i < PROBE_COUNT; i++)
            spectrum->at[part][i].real = probe(i, part);
    return spectrum;
}

static Size *part_of(Spectrum *spectrum)
{
    return &spectrum->map.index[spectrum->map.rank - 1];
}

static bool follow_map(Spectrum *spectrum, const Node *node)
{
    spectrum->map = map_compose(&spectrum->map, node->attributes.maps[0]);
    Size *part = part_of(spectrum);
    if (size_is_constant(*part)) {
        int chosen = size_is(*part, 1);
        for (int i = 0; i < PROBE_COUNT; i++)
            spectrum->at[!chosen][i] = spectrum->at[chosen][i];
        *part = size_mul_int(*part, 0);
    }
    return node->operand_count == 1;
}

static bool follow_sum(Spectrum *spectrum, const Node *node)
{
    Size part = *part_of(spectrum);
    *part_of(spectrum) = size_mul_int(part, 0);
    for (int i = 0; i < PROBE_COUNT; i++)
        spectrum->at[0][i].real = spectrum->at[1][i].real =
            spectrum->at[0][i].real + spectrum->at[1][i].real;
    return node->attributes.element == ELEMENT_ADD && node->results[0]->dtype == DTYPE_F32 &&
           part->kind == SIZE_INDEX && size_is(part->operands[0], 2) &&
           node->attributes.axes == size_slots(part) &&
           !(map_slots(&spectrum->map) & size_slots(part));
}

static bool follow_elementwise(const Quantizer *q, Spectrum *spectrum, const Node *node)
{
    const Spectrum *operands[3] = {0};
    for (int k = 0; k < node->operand_count; k++) {
        operands[k] = note_of(q, node->operands[k])->spectrum;
        if (operands[k] ? operands[k]->transform != spectrum->transform ||
                              !map_same(&operands[k]->map, &spectrum->map)
                        : !value_is(node->operands[k], OP_FILL))
            return false;
    }
    for (int part = 0; part < 2; part++) {
        for (int i = 0; i < PROBE_COUNT; i++) {
            Scalar x[3] = {0};
            for (int k = 0; k < node->operand_count; k++)
                x[k] = operands[k] ? operands[k]->at[part][i]
                                   : node->operands[k]->node->attributes.scalar;
            spectrum->at[part][i] =
                element_apply(node->attributes.element, node->results[0]->dtype,
                              node->operands[node->operand_count - 1]->dtype, x);
        }
    }
    return true;
}

Spectrum *spectrum_of_step(const Quantizer *q, const Node *node)
{
    const Spectrum *first = NULL;
    for (int k = 0; k < node->operand_count && !first; k++)
        first = note_of(q, node->operands[k])->spectrum;
    if (!first)
        return NULL;
    Spectrum next = *first;
    bool follows = (node->op == OP_MAP && follow_map(&next, node)) ||
                   (node->op == OP_REDUCE && follow_sum(&next, node)) ||
                   (node->op == OP_ELEMENTWISE && follow_elementwise(q, &next, node));
    return follows ? duplicate(q->program->context, &next, 1, sizeof next) : NULL;
}

static double power_of(int index)
{
    return probe(index, 0) * probe(index, 0) + probe(index, 1) * probe(index, 1);
}

static bool fits_law(const Spectrum *spectrum, PowerLaw *law)
{
    const double tolerance = 1e-5;
    const Scalar *y = spectrum->at[0];
    double degree = law->is_root ? 2 : 1;
    law->floor = pow(y[0].real, degree);
    law->gain = pow(y[PROBE_COUNT - 1].real, degree) / power_of(PROBE_COUNT - 1);
    for (int i = 0; i < PROBE_COUNT; i++) {
        double p = law->gain * power_of(i);
        double want =
            pow(law->combine == ELEMENT_ADD ? p + law->floor : fmax(p, law->floor), 1 / degree);
        if (!(fabs(y[i].real - want) <= tolerance * want))
            return false;
    }
    return law->gain > 1e-20 && law->floor >= 0 && law->floor < 1e6 * law->gain;
}

bool spectrum_has_law(const Spectrum *spectrum, PowerLaw *law)
{
    if (!size_is_constant(spectrum->map.index[spectrum->map.rank - 1]))
        return false;
    for (int kind = 0; kind < 4; kind++) {
        *law = (PowerLaw){.is_root = kind & 1, .combine = kind & 2 ? ELEMENT_MAX : ELEMENT_ADD};
        if (fits_law(spectrum, law))
            return true;
    }
    return false;
}

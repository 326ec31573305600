/* Short phrases for messages and reports. */
#include "library/describe.h"

#include <string.h>

const char *bytes_text(Context *context, int64_t bytes)
{
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    if (bytes < 1000)
        return format_string(context, "%lld B", (long long)bytes);
    double amount = (double)bytes / 1000;
    size_t unit = 0;
    for (; amount >= 999.95 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1000;
    return format_string(context, "%.1f %s", amount, units[unit]);
}

const char *location_text(Context *context, const Location *location)
{
    if (!location)
        return "";
    const char *module = location->module ? location->module : "";
    if (!location->file)
        return module;
    const char *slash = strrchr(location->file, '/');
    const char *line = location->line ? format_string(context, ":%d", location->line) : "";
    return format_string(context, *module ? "%s (%s%s)" : "%s%s%s", module,
                         slash ? slash + 1 : location->file, line);
}

const char *described(Context *context, const char *what, const Location *source)
{
    const char *place = location_text(context, source);
    return format_string(context, "%s%s%s", what, *place ? " from " : "", place);
}

const char *allocation_text(Context *context, const Allocation *allocation)
{
    const Value *value = allocation->value;
    if (!value)
        return "a work buffer";
    const char *type = format_string(context, "%s%s", dtype_user_name(value->dtype),
                                     shape_text(context, &value->shape));
    return described(context, type, value->node ? value->node->location : NULL);
}

const Location *step_source(const Step *step)
{
    return step->sources.count ? step->sources.items[0] : NULL;
}

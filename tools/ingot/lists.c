/* `ingot targets` and `ingot ops`. */
#include "library/report.h"
#include "operators/operator.h"
#include "request.h"

#include <stdio.h>

static const char *how_it_runs(Context *context, const Target *target)
{
    if (target_runs_on_host(context, target))
        return "here";
    return target->emulator ? "QEMU" : "no";
}

void command_targets(const Request *request)
{
    Context *context = request->context;
    json_t *list = json_owned(context, json_array());
    if (!request->wants_json)
        printf("%-12s %-5s %s\n", "target", "runs", "what it is");
    for (int i = 0; target_name(i); i++) {
        Target target = target_find(context, target_name(i));
        const char *runs = how_it_runs(context, &target);
        json_t *json = report_target(&target);
        json_object_update_new(json, json_pack("{ss ss ss? ss?}", "summary", target.summary, "runs",
                                               runs, "c_compiler", target.c_compiler, "c_flags",
                                               target.c_flags));
        json_array_append_new(list, json);
        if (!request->wants_json)
            printf("%-12s %-5s %s\n", target_name(i), runs, target.summary);
    }
    fputs(request->wants_json
              ? json_pretty(context, list)
              : "\n--triple, --cpu and --features reach any other CPU that LLVM knows.\n",
          stdout);
}

void command_ops(const Request *request)
{
    fputs(operator_listing(request->context), stdout);
}

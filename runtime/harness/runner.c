/* The program that an emulator runs: one call, from the file "request" to the file "response". The
 * build includes the model's header first, and defines MODEL as its IngotModel. */
#include "harness.h"

#ifndef MODEL
#define MODEL {0}
#endif

int main(void)
{
    static const IngotModel model = MODEL;
    FILE *request = fopen("request", "rb"), *response = fopen("response", "wb");
    const char *problem =
        request && response ? harness_call(&model, request, response) : "cannot open the request";
    if (problem)
        fprintf(stderr, "%s\n", problem);
    if (request)
        fclose(request);
    if (response)
        fclose(response);
    return problem != NULL;
}

#include <gtest/gtest.h>

extern "C" {
#include "support/table.h"
}

TEST(Context, FailureNamesThePlaceAndUnwinds)
{
    Context *context = context_create();
    auto body = [](void *argument) {
        static const Location place = {"model.py", 41, "y = x @ w", "head"};
        auto *inner = static_cast<Context *>(argument);
        inner->location = &place;
        inner->subject = "aten.mm.default";
        fail(inner, "%d columns", 768);
    };
    ASSERT_EQ(context_try(context, body, context), STATUS_FAILED);
    EXPECT_STREQ(context->error,
                 "model.py:41: error: aten.mm.default: 768 columns\n    y = x @ w\n    in head");
    EXPECT_EQ(context->location, nullptr);
    context_destroy(context);
}

TEST(Table, KeepsEveryKeyAsItGrows)
{
    Context *context = context_create();
    Table *table = table_new(context);
    static int values[1000];
    for (int i = 0; i < 1000; i++)
        table_set(table, &i, sizeof i, &values[i]);
    for (int i = 0; i < 1000; i++)
        EXPECT_EQ(table_get(table, &i, sizeof i), &values[i]);
    EXPECT_EQ(table_get_string(table, "absent"), nullptr);
    context_destroy(context);
}

// A compiler context for the length of a test.
#ifndef INGOT_TESTS_SCOPED_CONTEXT_H
#define INGOT_TESTS_SCOPED_CONTEXT_H

#include <string>

extern "C" {
#include "support/context.h"
}

class ScopedContext
{
  public:
    ScopedContext() = default;
    ScopedContext(const ScopedContext &) = delete;
    ScopedContext &operator=(const ScopedContext &) = delete;

    ~ScopedContext()
    {
        context_destroy(context);
    }

    operator Context *() const
    {
        return context;
    }

    // False if `body` calls fail(), which skips the destructors of its locals.
    template <typename Body> bool attempt(Body body)
    {
        auto call = [](void *closure) { (*static_cast<Body *>(closure))(); };
        return context_try(context, call, &body) == STATUS_OK;
    }

    std::string error() const
    {
        return context->error;
    }

  private:
    Context *context = context_create();
};

#endif

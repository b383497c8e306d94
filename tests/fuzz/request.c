/* A request that has been vetted needs no more stripping, whatever its cap, and can be measured. */
#include "fuzz.h"

#include "proxy/model/dialect.h"
#include "proxy/model/measure.h"

static void check(const struct dialect *dialect, const struct buf *body)
{
    const struct strv none = {0};
    AUTO(request_free) struct model_request first = {.dialect = dialect, .features = &none};
    AUTO(request_free) struct model_request second = {.dialect = dialect, .features = &none};
    AUTO_BUF struct buf sent = {0};
    AUTO_BUF struct buf news = {0};
    struct footprint footprint = {0};
    if (request_vet(&first, body) < 0)
        return;
    REQUIRE(measure_request(&first, "", &footprint, &news) > 0);
    measure_remember(&footprint, 10);
    dialect->set_cap(&first, 2000);
    json_add(&sent, first.json, 0);
    REQUIRE(request_vet(&second, &sent) == 0 && second.stripped.count == 0 && second.cap == 2000);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct dialect *const dialects[] = {&dialect_anthropic, &dialect_chat, &dialect_responses,
                                              &dialect_gemini};
    AUTO_BUF struct buf body = {0};
    buf_add(&body, data, size);
    FOR_EACH (dialect, dialects)
        check(*dialect, &body);
    return 0;
}

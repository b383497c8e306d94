/* An index that is not understood has every path. */
#include "fuzz.h"

#include "workspace/gitindex.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(git_index_free) struct git_index index = {0};
    AUTO_BUF struct buf bytes = {0};
    buf_add(&bytes, data, size);
    git_index_parse(&index, &bytes);
    REQUIRE(git_index_may_have(&index, "src") || index.is_known);
    return 0;
}

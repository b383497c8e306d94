/* The files that a sandbox sends to `cordon cp`. Only plain ones are made, and only below the one name. */
#include "fuzz.h"
#include "scratch.h"

#include "common/base/dir.h"
#include "common/base/fd.h"
#include "common/base/message.h"
#include "common/protocol/file_stream.h"

static void check_plain(int parent, const char *name)
{
    struct stat status;
    AUTO_STRV struct strv names = {0};
    REQUIRE(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && !(status.st_mode & 07111)));
    AUTO_CLOSE int dir = open_directory(parent, name);
    list_names(dir, &names);
    STRV_FOR_EACH (child, &names)
        check_plain(dir, *child);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int from = message_attachment(data, size);
    int dir = scratch_directory();
    struct file_receiver receiver = {.from = from, .is_hostile = true, .budget = 1 << 20};
    file_stream_receive(&receiver, dir, "received");
    strv_free(&receiver.left_out);
    REQUIRE(list_names(dir, &names) == 0 && names.count <= 1);
    STRV_FOR_EACH (name, &names) {
        REQUIRE(streq(*name, "received"));
        check_plain(dir, *name);
    }
    remove_tree(dir, "received");
    return 0;
}

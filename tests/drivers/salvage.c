/* drive-salvage DISK OWNER MOST_BYTES [NAME layer|apply|mirror DIRECTORY]...: prints the losses. */
#include "vm/salvage.h"

#include "base/error.h"
#include "base/fd.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    struct salvage_part parts[8];
    if (argc < 4 || argc > 4 + 3 * (int)COUNT(parts))
        return 2;
    struct salvage salvage = {.disk = open(argv[1], O_RDONLY | O_CLOEXEC),
                              .parts = parts,
                              .owner = (uid_t)strtol(argv[2], NULL, 10),
                              .most_bytes = strtoull(argv[3], NULL, 10)};
    for (char **part = argv + 4; part + 3 <= argv + argc; part += 3) {
        enum salvage_mode mode = streq(part[1], "layer")   ? SALVAGE_LAYER
                                 : streq(part[1], "apply") ? SALVAGE_APPLY
                                                           : SALVAGE_MIRROR;
        parts[salvage.count++] = (struct salvage_part){part[0], open(part[2], O_PATH | O_CLOEXEC), mode};
    }
    AUTO_STRV struct strv losses = {0};
    int result = salvage_disk(&salvage, &losses);
    STRV_FOR_EACH (loss, &losses)
        puts(*loss);
    if (result < 0)
        error_print();
    return result < 0 ? STATUS_ERROR : 0;
}

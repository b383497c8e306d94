#include "wire.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    char escaped[] = "a\\nb\\\\";
    char *field = wire_field((const unsigned char *)"\3abc", 4);
    assert(field && strcmp(field, "abc") == 0);
    free(field);
    wire_unescape(escaped);
    assert(strcmp(escaped, "a\nb\\") == 0);
    assert(wire_checksum((const unsigned char *)"\1\2", 2) == 63);
    return 0;
}

#include "wire.h"

#include <stdlib.h>
#include <string.h>

char *wire_field(const unsigned char *data, size_t size)
{
    if (size == 0)
        return NULL;
    char *text = calloc(data[0] + 1, 1);
    return text ? memcpy(text, data + 1, data[0]) : NULL;
}

#include "wire.h"

unsigned wire_checksum(const unsigned char *data, size_t size)
{
    unsigned sum = 0;
    for (size_t i = 1; i <= size; i++)
        sum = sum * 31 + data[size - i];
    return sum;
}

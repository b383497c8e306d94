#include "wire.h"

void wire_unescape(char *text)
{
    char *out = text;
    for (; *text; text++) {
        if (*text == '\\')
            *out++ = *++text == 'n' ? '\n' : *text;
        else
            *out++ = *text;
    }
    *out = '\0';
}

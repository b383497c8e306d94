#include "common/boot_image/elf.h"

#include <linux/elf.h>

#ifdef __aarch64__
#define NATIVE_MACHINE EM_AARCH64
#else
#define NATIVE_MACHINE EM_X86_64
#endif

enum {
    MAX_SEGMENTS = 64
};

/* Copies entry `index` of the table at `at`, which need not be aligned. */
static bool fetch(void *entry, size_t entry_size, const char *elf, size_t size, uint64_t at, size_t index)
{
    if (!lies_within(at, (uint64_t)(index + 1) * entry_size, size))
        return false;
    memcpy(entry, elf + at + index * entry_size, entry_size);
    return true;
}

static bool fetch_header(Elf64_Ehdr *header, const char *elf, size_t size)
{
    return fetch(header, sizeof *header, elf, size, 0, 0) && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 &&
           header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_machine == NATIVE_MACHINE;
}

const char *elf_section(const char *elf, size_t size, const char *name, size_t *length)
{
    Elf64_Ehdr header;
    Elf64_Shdr names, section;
    if (!fetch_header(&header, elf, size) ||
        !fetch(&names, sizeof names, elf, size, header.e_shoff, header.e_shstrndx) ||
        !lies_within(names.sh_offset, names.sh_size, size))
        return NULL;
    size_t name_size = strlen(name) + 1;
    for (size_t i = 0; i < header.e_shnum && fetch(&section, sizeof section, elf, size, header.e_shoff, i);
         i++)
        if (lies_within(section.sh_name, name_size, names.sh_size) &&
            memcmp(elf + names.sh_offset + section.sh_name, name, name_size) == 0 &&
            lies_within(section.sh_offset, section.sh_size, size)) {
            *length = section.sh_size;
            return elf + section.sh_offset;
        }
    return NULL;
}

static uint64_t padded(uint64_t length)
{
    return (length + 3) / 4 * 4;
}

static bool notes_have(const char *notes, size_t size, const char *owner, uint32_t type)
{
    Elf64_Nhdr note;
    for (uint64_t at = 0; fetch(&note, sizeof note, notes, size, at, 0);) {
        at += sizeof note;
        uint64_t length = padded(note.n_namesz) + padded(note.n_descsz);
        if (!lies_within(at, length, size))
            return false;
        if (note.n_type == type && note.n_namesz == strlen(owner) + 1 &&
            memcmp(notes + at, owner, note.n_namesz) == 0)
            return true;
        at += length;
    }
    return false;
}

bool elf_has_note(const char *elf, size_t size, const char *owner, uint32_t type)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (!fetch_header(&header, elf, size) || header.e_phnum > MAX_SEGMENTS)
        return false;
    for (size_t i = 0; i < header.e_phnum && fetch(&segment, sizeof segment, elf, size, header.e_phoff, i);
         i++)
        if (segment.p_type == PT_NOTE && lies_within(segment.p_offset, segment.p_filesz, size) &&
            notes_have(elf + segment.p_offset, segment.p_filesz, owner, type))
            return true;
    return false;
}

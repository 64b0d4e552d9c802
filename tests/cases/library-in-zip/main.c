#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>

enum { MEMBER = 0x4000, SPAN = 1 << 20, PAGE = 4096 };

/* Maps each segment straight from the archive, and returns the load address. */
static char *load_member(void)
{
    int fd = open(ZIP, O_RDONLY);
    const Elf64_Ehdr *elf = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, MEMBER);
    char *base = mmap(NULL, SPAN, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (elf == MAP_FAILED || base == MAP_FAILED)
        err(1, "%s", ZIP);
    for (int i = 0; i < elf->e_phnum; i++) {
        const Elf64_Phdr *p = (const Elf64_Phdr *)((const char *)elf + elf->e_phoff) + i;
        size_t slack = p->p_vaddr % PAGE;

        if (p->p_type == PT_LOAD && p->p_filesz &&
            mmap(base + p->p_vaddr - slack, p->p_filesz + slack,
                 PROT_READ | (p->p_flags & PF_X ? PROT_EXEC : 0), MAP_PRIVATE | MAP_FIXED, fd,
                 MEMBER + p->p_offset - slack) == MAP_FAILED)
            err(1, "mmap");
    }
    return base;
}

void call_library(void (*entry)(void))
{
    while (clock() < CLOCKS_PER_SEC)
        entry();
}

int main(void)
{
    call_library((void (*)(void))(load_member() + ENTRY));
    return 0;
}

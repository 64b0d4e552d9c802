/* A module that runs code from allocated memory, as a JIT compiler in the kernel does. Its parameter `start`
 * is the code's address, and writing a number to `run` runs it for that many milliseconds. */
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/vmalloc.h>

#include <asm/tlbflush.h>

/* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const u8 count_down[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static unsigned long start;

static int run(const char *text, const struct kernel_param *unused)
{
    unsigned long end = jiffies + msecs_to_jiffies(simple_strtoul(text, NULL, 10));
    while (time_before(jiffies, end)) {
        ((void (*)(unsigned long))start)(100000);
        cond_resched();
    }
    return 0;
}

static void flush(void *unused)
{
    __flush_tlb_all();
}

static int __init generate(void)
{
    unsigned level;
    pte_t *entry;
    start = (unsigned long)vmalloc(PAGE_SIZE);
    if (!start)
        return -ENOMEM;
    memcpy((void *)start, count_down, sizeof count_down);
    /* Modules are given no way to allocate executable memory. */
    entry = lookup_address(start, &level);
    set_pte(entry, pte_clear_flags(*entry, _PAGE_NX));
    on_each_cpu(flush, NULL, true);
    return 0;
}

module_init(generate);
module_param(start, ulong, 0444);
module_param_call(run, run, NULL, NULL, 0200);
MODULE_LICENSE("GPL");

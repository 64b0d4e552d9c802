/* monitor.h: reads the text of QEMU's human monitor, which alone shows a CPU's registers and the memory map.
 */
#pragma once

#include "relay/hypervisor.h"

/* "info mtree -f": the RAM and ROM of the system's address space, sorted, without host addresses. */
void vp_monitor_parse_ram(char *text, struct vp_ram_map *out);
/* "gpa2hva"; 0 on failure. */
uint64_t vp_monitor_parse_host_address(const char *text);
/* "xp /Ngx". False unless it shows exactly `count` words. */
bool vp_monitor_parse_words(const char *text, uint64_t *words, size_t count);
/* Reads the hexadecimal numbers after a label that stands at the start of a word. */
bool vp_monitor_numbers_after(const char *text, const char *label, uint64_t *out, size_t count);

/* binary.h: the file that holds a runtime, as that sees it. Addresses are as linked. */
#pragma once

#include "base/bytes.h"
#include "object/exports.h"

struct vp_binary {
    struct vp_exports exports;
    struct vp_bytes file;
    uint32_t abi;
};

/* 0 if there is no such symbol. */
uint64_t vp_binary_symbol(const struct vp_binary *binary, const char *name);
/* Reads data as the file has it, before any relocation. What has no bytes in the file reads as zeros. */
bool vp_binary_read(const struct vp_binary *binary, uint64_t address, void *out, size_t count);
/* Are the bytes there the same in every process? */
bool vp_binary_is_constant(const struct vp_binary *binary, uint64_t address);
/* The address of that offset in the file, if it is that of the page in which a segment of code starts. */
bool vp_binary_code_address(const struct vp_binary *binary, uint64_t offset, uint64_t *address);

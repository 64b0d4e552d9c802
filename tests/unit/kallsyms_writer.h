/* kallsyms_writer.h: lays symbols out as the kernel's scripts/kallsyms.c has done in its releases. */
#pragma once

#include "base/buffer.h"
#include "guest/linux/ksyms.h"

enum address_style { ADDRESS_WORDS, ADDRESS_OFFSETS, ADDRESS_OFFSETS_AND_PER_CPU, ADDRESS_FROM_ITSELF };

struct kallsyms_style {
    unsigned word, marker_bytes;
    enum address_style addresses;
    bool addresses_last, seqs_before_tokens;
    uint64_t at; /* the address of the buffer, for ADDRESS_FROM_ITSELF */
};

static inline void pad_to(struct vp_buffer *out, size_t alignment)
{
    while (out->count % alignment != 0)
        vp_buffer_le(out, 0, 1);
}

/* Symbols of type A are per-CPU offsets. */
static inline void write_addresses(struct vp_buffer *out, const struct vp_ksyms *symbols,
                                   const struct kallsyms_style *style)
{
    uint64_t base = 0;
    VP_EACH (symbol, &symbols->all) {
        base = base || symbol->type == 'A' ? base : symbol->address;
        if (style->addresses == ADDRESS_WORDS)
            vp_buffer_le(out, symbol->address, style->word);
        else if (style->addresses == ADDRESS_FROM_ITSELF)
            vp_buffer_le(out, symbol->address - style->at - out->count, 4);
        else if (style->addresses == ADDRESS_OFFSETS)
            vp_buffer_le(out, symbol->address - base, 4);
        else
            vp_buffer_le(out, symbol->type == 'A' ? symbol->address : base - 1 - symbol->address, 4);
    }
    pad_to(out, style->word);
    if (style->addresses != ADDRESS_WORDS && style->addresses != ADDRESS_FROM_ITSELF)
        vp_buffer_le(out, base, style->word);
}

/* Each character is its own token, but token 1 is "fn_". */
static inline void write_name(struct vp_buffer *out, const struct vp_ksym *symbol)
{
    bool shortened = strncmp(symbol->name, "fn_", 3) == 0;
    const char *rest = symbol->name + (shortened ? 3 : 0);
    vp_buffer_uleb(out, 1 + shortened + strlen(rest));
    vp_buffer_put(out, &symbol->type, 1);
    vp_buffer_put(out, "\1", shortened);
    vp_buffer_put(out, rest, strlen(rest));
}

static inline void write_kallsyms(struct vp_buffer *out, const struct vp_ksyms *symbols,
                                  const struct kallsyms_style *style)
{
    struct vp_buffer markers = {0}, index = {0};
    pad_to(out, style->word);
    if (!style->addresses_last)
        write_addresses(out, symbols, style);
    vp_buffer_le(out, symbols->all.count, style->word);
    size_t start = out->count;
    for (size_t i = 0; i < symbols->all.count; i++) {
        if (i % 256 == 0)
            vp_buffer_le(&markers, out->count - start, style->marker_bytes);
        write_name(out, &symbols->all.at[i]);
    }
    pad_to(out, style->word);
    vp_buffer_put(out, markers.at, markers.count);
    pad_to(out, style->word);
    for (size_t i = 0; style->seqs_before_tokens && i < symbols->all.count; i++)
        vp_buffer_le(out, __builtin_bswap32((uint32_t)i) >> 8, 3);
    pad_to(out, style->word);
    start = out->count;
    for (unsigned token = 0; token < 256; token++) {
        vp_buffer_le(&index, out->count - start, 2);
        vp_buffer_string(out, token == 1 ? "fn_" : (char[]){(char)token, 0});
    }
    pad_to(out, style->word);
    vp_buffer_put(out, index.at, index.count);
    if (style->addresses_last)
        write_addresses(out, symbols, style);
    vp_buffer_free(&markers);
    vp_buffer_free(&index);
}

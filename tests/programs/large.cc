// A program of any size, most of which never runs: FUNCTIONS functions of 400 bytes each, with their names
// and unwind rules. It works until it is killed, in `burn`, which 64 of them call in turn. Assembling them
// takes seconds, where a compiler would take an hour.
#ifndef FUNCTIONS
#define FUNCTIONS 4096
#endif
#define TEXT(number) #number
#define COUNT(number) TEXT(number)

extern "C" __attribute__((noinline)) void burn()
{
    for (volatile int i = 0; i < 200000; i = i + 1) {
    }
}

#ifdef __aarch64__
#define CALL_BURN                                                                                            \
    "str x30, [sp, -48]!; .cfi_adjust_cfa_offset 48; .cfi_offset 30, -48; bl burn; ldr x30, [sp], 48; "      \
    ".cfi_adjust_cfa_offset -48; .cfi_restore 30; ret"
#else
#define CALL_BURN                                                                                            \
    "sub $40, %rsp; .cfi_adjust_cfa_offset 40; call burn; add $40, %rsp; .cfi_adjust_cfa_offset -40; ret"
#endif

asm(R"(
    .macro function name
    .text
    .type \name, @function
\name:
    .cfi_startproc
    )" CALL_BURN R"(
    .cfi_endproc
    .size \name, . - \name
    .fill 256 - (. - \name), 1, 0xcc
    .section .data.rel.ro
    .quad \name
    .endm
    .macro numbered
    function stage_of_a_pipeline_whose_name_is_as_long_as_those_of_templates_\@
    .endm
    .section .data.rel.ro
    .balign 8
stages:
    .rept )" COUNT(FUNCTIONS) R"(
    numbered
    .endr
    .text
)");

extern "C" void (*const stages[])();

namespace pipeline
{
template <int Stages> __attribute__((noinline)) void run()
{
    for (long i = 0; i < Stages; i++)
        stages[i * (FUNCTIONS / Stages)]();
}
} // namespace pipeline

int main()
{
    for (;;)
        pipeline::run<64>();
}

/* registers.h: the DWARF register numbers of the x86-64 and i386 psABIs. */
#pragma once

enum vp_x86_64_register {
    VP_RAX,
    VP_RDX,
    VP_RCX,
    VP_RBX,
    VP_RSI,
    VP_RDI,
    VP_RBP,
    VP_RSP,
    VP_R8,
    VP_R9,
    VP_R10,
    VP_R11,
    VP_R12,
    VP_R13,
    VP_R14,
    VP_R15,
    VP_RIP,
};

enum vp_i386_register { VP_EAX, VP_ECX, VP_EDX, VP_EBX, VP_ESP, VP_EBP, VP_ESI, VP_EDI, VP_EIP };

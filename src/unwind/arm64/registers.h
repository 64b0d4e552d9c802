/* registers.h: the DWARF register numbers of AArch64. x0 to x30 have their own. */
#pragma once

enum vp_arm64_register {
    VP_X0,
    VP_X16 = 16, /* these two are for the linker's stubs */
    VP_X17,
    VP_X19 = 19, /* the first that a callee saves */
    VP_X21 = 21,
    VP_X28 = 28,
    VP_X29, /* the frame pointer */
    VP_X30, /* the link register */
    VP_ARM64_SP,
    VP_ARM64_PC,
};

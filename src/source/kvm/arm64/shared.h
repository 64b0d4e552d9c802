/* shared.h: numbers that the arm64 parts of the BPF programs and of virtprof agree on. */
#pragma once

/* KVM's own codes for how a guest's run ended. */
enum { VP_ARM64_BY_IRQ, VP_ARM64_BY_SERROR, VP_ARM64_BY_TRAP, VP_ARM64_BY_ILLEGAL_RETURN, VP_ARM64_ENDINGS };

/* A trap's reason is its exception class, and any other exit's is its code plus the first of these. The
 * second is for when the tracepoints are off, since KVM does not keep the code. */
enum { VP_ARM64_CLASSES = 64, VP_ARM64_REASON_UNTRACED = VP_ARM64_CLASSES + VP_ARM64_ENDINGS };

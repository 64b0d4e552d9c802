/* shared.h: numbers that the x86 parts of the BPF programs and of virtprof agree on. */
#pragma once

enum vp_kvm_variant { VP_KVM_INTEL, VP_KVM_AMD };

/* AMD's exit codes from 0x400 on are folded into the last sixteen places. */
enum { VP_KVM_HIGH_REASONS = 240, VP_KVM_HIGH_CODES = 0x400 };

/* The exits for the host's interrupts. */
enum { VP_SVM_EXIT_INTERRUPT = 0x60, VP_SVM_EXIT_NMI = 0x61, VP_VMX_EXIT_NMI = 0, VP_VMX_EXIT_INTERRUPT = 1 };

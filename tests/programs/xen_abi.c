/* Compiles, at either width, only if source/xen/abi.h agrees with Xen's public headers. */
#define __XEN_TOOLS__
#include <stddef.h>
#include <stdint.h>

#include <xen/xen.h>

#include <xen/domctl.h>
#include <xen/xenoprof.h>

#include "source/xen/abi.h"
#include "source/xen/x86/abi.h"

#define EQUAL(ours, theirs) _Static_assert((ours) == (theirs), #ours)
#define SIZE(ours, theirs) EQUAL(sizeof(struct ours), sizeof(struct theirs))
#define SIZE_OF(type, member) sizeof(((struct type *)0)->member)
#define AT(ours, mine, theirs, its) EQUAL(offsetof(struct ours, mine), offsetof(struct theirs, its))
#define SAME(ours, mine, theirs, its)                                                                        \
    AT(ours, mine, theirs, its);                                                                             \
    EQUAL(SIZE_OF(ours, mine), SIZE_OF(theirs, its))

EQUAL(VP_XEN_MULTICALL, __HYPERVISOR_multicall);
EQUAL(VP_XEN_XENOPROF, __HYPERVISOR_xenoprof_op);
EQUAL(VP_XEN_DOMCTL, __HYPERVISOR_domctl);
EQUAL(VP_XEN_SELF, DOMID_SELF);
SIZE(vp_xen_multicall, multicall_entry);
SAME(vp_xen_multicall, result, multicall_entry, result);

EQUAL(VP_XEN_PAUSE, XEN_DOMCTL_pausedomain);
EQUAL(VP_XEN_UNPAUSE, XEN_DOMCTL_unpausedomain);
EQUAL(VP_XEN_GET_DOMAIN, XEN_DOMCTL_getdomaininfo);
EQUAL(VP_XEN_GET_CONTEXT, XEN_DOMCTL_getvcpucontext);
EQUAL(VP_XEN_GET_VCPU, XEN_DOMCTL_getvcpuinfo);
EQUAL(VP_XEN_SCHEDULE, XEN_DOMCTL_scheduler_op);
EQUAL(VP_XEN_SCHEDULE_GET, XEN_DOMCTL_SCHEDOP_getinfo);
EQUAL(VP_XEN_CREDIT, XEN_SCHEDULER_CREDIT);
EQUAL(VP_XEN_CREDIT2, XEN_SCHEDULER_CREDIT2);
SAME(vp_xen_domctl, schedule.cap, xen_domctl, u.scheduler_op.u.credit.cap);
SAME(vp_xen_domctl, schedule.cap, xen_domctl, u.scheduler_op.u.credit2.cap);
EQUAL(VP_XEN_GET_WIDTH, XEN_DOMCTL_get_address_size);
EQUAL(VP_XEN_GET_HVM_RECORD, XEN_DOMCTL_gethvmcontext_partial);
EQUAL(VP_XEN_DYING, XEN_DOMINF_dying);
EQUAL(VP_XEN_HVM, XEN_DOMINF_hvm_guest);
EQUAL(VP_XEN_SHUT_DOWN, XEN_DOMINF_shutdown);
EQUAL(VP_XEN_PAUSED, XEN_DOMINF_paused);
EQUAL(VP_XEN_REASON_SHIFT, XEN_DOMINF_shutdownshift);
SIZE(vp_xen_domctl, xen_domctl);
SAME(vp_xen_domctl, domain, xen_domctl, domain);
SAME(vp_xen_domctl, info.flags, xen_domctl, u.getdomaininfo.flags);
SAME(vp_xen_domctl, info.online_vcpus, xen_domctl, u.getdomaininfo.nr_online_vcpus);
SAME(vp_xen_domctl, info.last_vcpu, xen_domctl, u.getdomaininfo.max_vcpu_id);
SAME(vp_xen_domctl, vcpu.running, xen_domctl, u.getvcpuinfo.running);
SAME(vp_xen_domctl, vcpu.cpu_time, xen_domctl, u.getvcpuinfo.cpu_time);
SAME(vp_xen_domctl, context.buffer, xen_domctl, u.vcpucontext.ctxt);
SAME(vp_xen_domctl, record.size, xen_domctl, u.hvmcontext_partial.bufsz);
SAME(vp_xen_domctl, record.buffer, xen_domctl, u.hvmcontext_partial.buffer);

EQUAL(VP_XEN_IN_KERNEL, VGCF_in_kernel);
#ifdef __x86_64__
SAME(vp_xen_pv64_context, flags, vcpu_guest_context, flags);
SAME(vp_xen_pv64_context, bp, vcpu_guest_context, user_regs.rbp);
SAME(vp_xen_pv64_context, di, vcpu_guest_context, user_regs.rdi);
SAME(vp_xen_pv64_context, ip, vcpu_guest_context, user_regs.rip);
SAME(vp_xen_pv64_context, sp, vcpu_guest_context, user_regs.rsp);
SAME(vp_xen_pv64_context, cr, vcpu_guest_context, ctrlreg);
#else
SAME(vp_xen_pv32_context, flags, vcpu_guest_context, flags);
SAME(vp_xen_pv32_context, bp, vcpu_guest_context, user_regs.ebp);
SAME(vp_xen_pv32_context, ip, vcpu_guest_context, user_regs.eip);
SAME(vp_xen_pv32_context, sp, vcpu_guest_context, user_regs.esp);
SAME(vp_xen_pv32_context, cr, vcpu_guest_context, ctrlreg);
#endif

EQUAL(VP_XEN_HVM_CPU_RECORD, HVM_SAVE_CODE(CPU));
SAME(vp_xen_hvm_context, bp, hvm_hw_cpu, rbp);
SAME(vp_xen_hvm_context, ip, hvm_hw_cpu, rip);
SAME(vp_xen_hvm_context, cr3, hvm_hw_cpu, cr3);
SAME(vp_xen_hvm_context, cs_base, hvm_hw_cpu, cs_base);
SAME(vp_xen_hvm_context, gdt_base, hvm_hw_cpu, gdtr_base);
SAME(vp_xen_hvm_context, cs_rights, hvm_hw_cpu, cs_arbytes);
SAME(vp_xen_hvm_context, ss_rights, hvm_hw_cpu, ss_arbytes);
SAME(vp_xen_hvm_context, efer, hvm_hw_cpu, msr_efer);

EQUAL(VP_XENOPROF_SET_PASSIVE, XENOPROF_set_passive);
EQUAL(VP_XENOPROF_START, XENOPROF_start);
EQUAL(VP_XENOPROF_SHUT_DOWN, XENOPROF_shutdown);
EQUAL(VP_XENOPROF_GET_IBS_CAPS, XENOPROF_get_ibs_caps);
EQUAL(VP_XENOPROF_MAX_DOMAINS, MAX_OPROF_DOMAINS);
EQUAL(VP_XENOPROF_ESCAPE, XENOPROF_ESCAPE_CODE);
SIZE(vp_xenoprof_init, xenoprof_init);
SIZE(vp_xenoprof_buffers, xenoprof_get_buffer);
SAME(vp_xenoprof_buffers, address, xenoprof_get_buffer, buf_gmaddr);
SIZE(vp_xenoprof_passive, xenoprof_passive);
SAME(vp_xenoprof_passive, size, xenoprof_passive, bufsize);
SAME(vp_xenoprof_passive, address, xenoprof_passive, buf_gmaddr);
SIZE(vp_xenoprof_counter, xenoprof_counter);
SAME(vp_xenoprof_counter, period, xenoprof_counter, count);
SAME(vp_xenoprof_counter, user, xenoprof_counter, user);
SAME(vp_xenoprof_counter, unit_mask, xenoprof_counter, unit_mask);
SIZE(vp_xenoprof_record, event_log);
SAME(vp_xenoprof_record, counter, event_log, event);
SAME(vp_xenoprof_ring, lost, xenoprof_buf, lost_samples);
AT(vp_xenoprof_ring, records, xenoprof_buf, event_log);

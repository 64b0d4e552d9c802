/* No instruction tells a program of its hypervisor here, but the firmware's tables name it. */
#include <stdio.h>

#include "base/file.h"
#include "perfabi/platform.h"

bool vp_hypervisor_signatures(const char *sysfs, char out[static 2][13])
{
    static const struct {
        const char *file, *text, *signature;
    } marks[] = {
        {"class/dmi/id/product_name", "KVM", "KVMKVM"},
        {"class/dmi/id/product_name", "Virtual Machine", "a hypervisor"},
        {"class/dmi/id/product_name", "Google Compute Engine", "Google"},
        {"class/dmi/id/product_name", "VMware", "VMware"},
        {"firmware/devicetree/base/compatible", "linux,dummy-virt", "a hypervisor"},
    };
    for (size_t i = 0; i < VP_COUNT(marks); i++) {
        VP_FREED char *text = vp_read_textf(256, "%s/%s", sysfs, marks[i].file);
        if (text && strstr(text, marks[i].text)) {
            snprintf(out[0], sizeof out[0], "%s", marks[i].signature);
            out[1][0] = 0;
            return true;
        }
    }
    return false;
}

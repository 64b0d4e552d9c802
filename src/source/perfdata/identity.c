#include "source/perfdata/identity.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/utsname.h>

#include "base/cpu.h"
#include "base/file.h"
#include "object/elf.h"
#include "unwind/arch.h"

bool vp_perfdata_may_be_local(const struct vp_perfdata_facts *facts)
{
    struct utsname system;
    return uname(&system) == 0 && (!facts->hostname || strcmp(facts->hostname, system.nodename) == 0) &&
           (!facts->release || strcmp(facts->release, system.release) == 0);
}

static bool has_build_id(const uint8_t *image, size_t size, const struct vp_build_id *id)
{
    VP_SCOPED(vp_elf_close) struct vp_elf elf = {0};
    return vp_elf_open(&elf, vp_bytes_of_memory(image, size)) && vp_build_id_equal(&elf.build_id, id);
}

static void find_vdso(const struct vp_perfdata_facts *facts, const struct vp_search *search,
                      struct vp_mapping *map, struct vp_buffer *vdso)
{
    size_t size = (size_t)map->length;
    uint8_t *image = memset(vp_buffer_room(vdso, size), 0, size);
    VP_CLOSED int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    /* perf lists the build id of its own vDSO alone, which is not that of a 32-bit program. */
    bool like_ours = (map->start <= UINT32_MAX) == (sizeof(void *) == 4);
    if (facts->arch && strcmp(facts->arch, vp_arch_of(vp_host_cpu.abi)->name) == 0 &&
        map->start <= UINT32_MAX)
        map->build_id = (struct vp_build_id){0};
    if (like_ours && vp_read_at(memory, getauxval(AT_SYSINFO_EHDR), image, size) &&
        (map->build_id.length ? has_build_id(image, size, &map->build_id)
                              : facts->release && vp_perfdata_may_be_local(facts))) {
        map->content = image;
        return;
    }
    struct vp_image wanted = {.path = map->path, .build_id = map->build_id};
    VP_CLOSED int copy = vp_search_open((void *)search, &wanted, 0);
    if (copy >= 0 && pread(copy, image, size, 0) > 0)
        map->content = image;
}

void vp_perfdata_identify(struct vp_perfdata_facts *facts, const struct vp_import_job *job,
                          struct vp_mapping *map, struct vp_buffer *vdso, struct vp_given_files *given)
{
    if (map->build_id.length == 0)
        map->build_id = vp_perfdata_build_id(facts, map->path);
    if (strcmp(map->path, "[vdso]") == 0 && map->length <= VP_MIB)
        find_vdso(facts, job->search, map, vdso);
    vp_identify_by_path(job, vp_perfdata_may_be_local(facts), given, map);
}

#include "disk/helper/survey.h"

#include <blkid/blkid.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "disk/headers.h"
#include "disk/helper/device.h"

enum { MAX_VOLUMES = 512, EDGE = 256 << 10, MAX_LOGICAL_PARTITIONS = 128 };
#define COPY_THEM "add root=DIR, a copy of the guest's files, to --guest"

enum rank { UNKNOWN_CONTENT = 1, UNKNOWN_KIND, UNREAD_LOGICAL_VOLUME, ENCRYPTED, DAMAGED };

static void complain(struct vp_survey *survey, enum rank rank, const char *disk, const char *what,
                     const char *detail)
{
    if (rank <= survey->trouble_rank)
        return;
    survey->trouble_rank = rank;
    vp_err_set(&survey->trouble, rank == DAMAGED ? VP_E_CORRUPT : VP_E_UNSUPPORTED, COPY_THEM,
               "its disk %s %s%s", disk, what, detail);
}

static const uint8_t *sketch_part(const struct vp_survey *survey, const struct vp_bytes *volume,
                                  uint64_t offset, size_t count)
{
    static uint8_t bytes[EDGE];
    return vp_bytes_read(volume, offset, bytes, count) &&
                   pwrite(survey->sketch, bytes, count, (off_t)offset) == (ssize_t)count
               ? bytes
               : NULL;
}

/* The tables of an MBR's logical partitions lie all over the disk, each behind an extended entry of the last.
 */
static void sketch_partition_chain(const struct vp_survey *survey, const struct vp_bytes *disk)
{
    uint64_t first = 0, sector = 0;
    for (unsigned i = 0; i < MAX_LOGICAL_PARTITIONS && (i == 0 || sector != 0); i++) {
        const uint8_t *table = sketch_part(survey, disk, sector * VP_SECTOR, VP_SECTOR);
        uint32_t link = table ? vp_mbr_link(table) : 0;
        sector = link ? first + link : 0;
        first = first ? first : sector;
    }
}

/* Over a sparse copy of the volume's two ends, where signatures are. NULL if it cannot be read. */
static blkid_probe probe_of(const struct vp_survey *survey, const struct vp_bytes *volume)
{
    size_t edge = (size_t)VP_MIN(volume->size, (uint64_t)EDGE);
    if (ftruncate(survey->sketch, 0) != 0 || ftruncate(survey->sketch, (off_t)volume->size) != 0 ||
        !sketch_part(survey, volume, 0, edge))
        return NULL;
    sketch_part(survey, volume, volume->size - edge, edge);
    sketch_partition_chain(survey, volume);
    blkid_probe probe = vp_allocated(blkid_new_probe());
    blkid_probe_set_device(probe, survey->sketch, 0, 0);
    return probe;
}

static void add_file_system(struct vp_survey *survey, const char *disk, const struct vp_bytes *volume,
                            const char *type, const char *uuid)
{
    struct vp_file_system fs = {strcmp(type, "xfs") == 0      ? &vp_xfs
                                : vp_starts_with(type, "ext") ? &vp_ext4
                                                              : NULL,
                                .disk = disk};
    for (size_t length = 0; *uuid && length < sizeof fs.uuid - 1; uuid++)
        if (*uuid != '-')
            fs.uuid[length++] = *uuid;
    if (!fs.ops)
        complain(survey, UNKNOWN_KIND, disk, "has a volume of a kind that is not read: ", type);
    else if (!(fs.state = fs.ops->open(*volume, &fs.root)))
        complain(survey, DAMAGED, disk, "has a file system that is damaged, cut short or too new: ", type);
    else
        vp_vec_push(&survey->file_systems, fs);
}

/* False if it has no signature. */
static bool identify(struct vp_survey *survey, const char *disk, const struct vp_bytes *volume,
                     blkid_probe probe)
{
    const char *type = "", *uuid = "";
    if (blkid_do_probe(probe) != 0 || blkid_probe_lookup_value(probe, "TYPE", &type, NULL) != 0)
        return false;
    blkid_probe_lookup_value(probe, "UUID", &uuid, NULL);
    if (strcmp(type, "LVM2_member") == 0) {
        struct vp_physical_volume physical = {*volume, .disk = disk};
        snprintf(physical.id, sizeof physical.id, "%s", uuid);
        vp_vec_push(&survey->physical_volumes, physical);
    } else if (strcmp(type, "crypto_LUKS") == 0) {
        complain(survey, ENCRYPTED, disk, "is encrypted", " with LUKS");
    } else if (strcmp(type, "swap") != 0 && strcmp(type, "vfat") != 0 && strcmp(type, "iso9660") != 0) {
        add_file_system(survey, disk, volume, type, uuid); /* no programs run from the others */
    }
    return true;
}

static void add_volume(void *context, const char *disk, const struct vp_bytes *volume)
{
    struct vp_survey *survey = context;
    if (survey->volumes++ >= MAX_VOLUMES)
        return;
    blkid_probe probe = volume ? probe_of(survey, volume) : NULL;
    if (probe)
        identify(survey, disk, volume, probe);
    else if (volume)
        complain(survey, DAMAGED, disk, "is damaged or cut short", "");
    else
        complain(survey, UNREAD_LOGICAL_VOLUME, disk,
                 "has an LVM volume that is incomplete, or neither linear nor striped", "");
    blkid_free_probe(probe);
}

static bool add_partitions(struct vp_survey *survey, const char *name, const struct vp_bytes *disk,
                           unsigned sector)
{
    blkid_probe probe = probe_of(survey, disk);
    blkid_partlist list =
        probe && blkid_probe_set_sectorsize(probe, sector) == 0 ? blkid_probe_get_partitions(probe) : NULL;
    int count = list ? blkid_partlist_numof_partitions(list) : 0;
    for (int i = 0; i < count; i++) {
        blkid_partition partition = blkid_partlist_get_partition(list, i);
        struct vp_extent extent = {0, (uint64_t)blkid_partition_get_size(partition) * VP_SECTOR, *disk,
                                   (uint64_t)blkid_partition_get_start(partition) * VP_SECTOR};
        if (blkid_partition_is_extended(partition) || extent.size == 0)
            continue;
        struct vp_bytes volume = vp_bytes_of_extents(&extent, 1);
        add_volume(survey, name, &volume);
    }
    blkid_free_probe(probe);
    return count > 0;
}

void vp_survey_add_disk(struct vp_survey *survey, const char *name, const struct vp_bytes *disk)
{
    blkid_probe probe = disk ? probe_of(survey, disk) : NULL;
    if (!probe)
        complain(survey, DAMAGED, name, "is damaged or cut short", "");
    else if (!identify(survey, name, disk, probe) && !add_partitions(survey, name, disk, VP_SECTOR) &&
             !add_partitions(survey, name, disk, 4096))
        complain(survey, UNKNOWN_CONTENT, name, "has no partition table or file system that is known",
                 ": only raw and qcow2 images are read");
    blkid_free_probe(probe);
}

void vp_survey_finish(struct vp_survey *survey)
{
    /* Physical volumes within logical ones are not looked into. */
    VP_FREED struct vp_physical_volume *all = survey->physical_volumes.at;
    size_t count = survey->physical_volumes.count;
    memset(&survey->physical_volumes, 0, sizeof survey->physical_volumes);
    vp_visit_logical_volumes(all, count, add_volume, survey);
    if (survey->trouble_rank == 0)
        vp_err_set(&survey->trouble, VP_E_GONE, "add disk=IMAGE or root=DIR to --guest",
                   "it runs programs from a file system that is on none of the disks that were found");
}

sources += files(
  'beside.c',
  'export.c',
  'fetcher.c',
  'headers.c',
  'images.c',
  'lvm.c',
  'session.c',
)

disk_helper_sources = files(
  'helper/bfio.c',
  'helper/copy.c',
  'helper/device.c',
  'helper/ext4.c',
  'helper/survey.c',
  'helper/volumes.c',
  'helper/xfs.c',
)

has_disks = get_option('disks') and not static
disk_libraries = []
if has_disks
  disk_libraries += cc.find_library('bfio')
  foreach name : ['libnbd', 'blkid', 'ext2fs', 'libfsxfs']
    disk_libraries += dependency(name)
  endforeach
endif

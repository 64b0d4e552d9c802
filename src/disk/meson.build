sources += files(
  'beside.c',
  'export.c',
  'fetcher.c',
  'headers.c',
  'images.c',
  'session.c',
)

disk_helper_sources = files(
  'helper/bfio.c',
  'helper/copy.c',
  'helper/device.c',
  'helper/ext4.c',
  'helper/lvm.c',
  'helper/survey.c',
  'helper/xfs.c',
)

has_disks = get_option('disks') and not static
disk_libraries = []
if has_disks
  # libvslvm may hold a libbfio of its own. The shared one comes first, so that all use that.
  disk_libraries += cc.find_library('bfio')
  foreach name : ['libnbd', 'blkid', 'ext2fs', 'libfsxfs', 'libvslvm']
    disk_libraries += dependency(name)
  endforeach
endif

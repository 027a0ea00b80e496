package kmsg

import (
	"regexp"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const (
	ext4Prefix = `^EXT4-fs \(([\w!-]{1,32})\): `
	xfsPrefix  = `^XFS \(([\w!-]{1,32})\): `
	// The state follows a colon in Linux 6.1, and none in 6.12.
	btrfsPrefix = `^BTRFS \w+ \(device ([\w!-]{1,32})(?::? state [A-Z]+)?\): `
)

// filesystemLines holds the lines that tell of a trouble, and those with none, which
// tell of a new mount.
var filesystemLines = []struct {
	pattern *regexp.Regexp
	trouble fact.Trouble
}{
	// fs/ext4/super.c and ioctl.c.
	{regexp.MustCompile(ext4Prefix + `mounted filesystem`), 0},
	{regexp.MustCompile(ext4Prefix + `Remounting filesystem read-only`), fact.ReadOnly},
	{regexp.MustCompile(ext4Prefix + `shut down requested`), fact.Shutdown},
	// fs/xfs/xfs_log.c, xfs_fsops.c and xfs_error.c. Each report ends with such advice.
	{regexp.MustCompile(xfsPrefix + `Mounting V\d+ [Ff]ilesystem`), 0},
	{regexp.MustCompile(xfsPrefix + `Please unmount the filesystem and rectify`), fact.Shutdown},
	{regexp.MustCompile(xfsPrefix + `(?:Corruption detected|Unmount and run xfs_repair|Metadata (?:corruption|CRC error) detected)`), fact.Corrupt},
	// fs/btrfs/disk-io.c, messages.c and tree-checker.c. Older kernels have no "first mount",
	// and name the cache instead. A line with a state is from a remount, which mends nothing.
	{regexp.MustCompile(`^BTRFS info \(device ([\w!-]{1,32})\): (?:first mount of|using free space tree|disk space caching is enabled)`), 0},
	{regexp.MustCompile(btrfsPrefix + `forced readonly`), fact.ReadOnly},
	{regexp.MustCompile(btrfsPrefix + `(?:corrupt leaf|corrupt node|checksum verify failed)`), fact.Corrupt},
}

func classifyFilesystem(line string) Record {
	for _, known := range filesystemLines {
		switch m := known.pattern.FindStringSubmatch(line); {
		case m == nil:
		case known.trouble == 0:
			return Record{Kind: FilesystemMounted, Device: m[1]}
		default:
			return Record{Kind: FilesystemTrouble, Device: m[1], Trouble: known.trouble}
		}
	}
	return Record{}
}

// Troubles gives what was logged of the filesystem on these devices after the given record,
// and since it was last mounted. btrfs tells of its mount under only one of them.
func (l *Log) Troubles(after uint64, names ...string) (found fact.Trouble) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		after = max(after, l.device(name).mounted)
	}
	for _, name := range names {
		for trouble, seq := range l.device(name).troubles {
			if seq > after {
				found |= trouble
			}
		}
	}
	return found
}

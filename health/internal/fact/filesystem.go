package fact

// Trouble is a set of the ways in which a filesystem has failed.
type Trouble uint8

// The troubles.
const (
	// Shutdown: it answers every request with an error.
	Shutdown Trouble = 1 << iota
	// ReadOnly: it refuses writes although it was mounted for them.
	ReadOnly
	// Corrupt: it has met damaged metadata, and keeps no count of that.
	Corrupt
)

// Filesystem is the state of one filesystem on a volume.
type Filesystem struct {
	// Above is the kernel's name for the partition or map that a tenant has put between
	// the volume and the filesystem, if there is one.
	Above string
	Type  string
	// Mount tells this mount from every earlier and later one. It is empty for a
	// filesystem that is known only from the kernel's log, and is not mounted now.
	Mount string
	// Shared is set if it also lies on devices that are not the volume's.
	Shared bool
	// Shown is what holds now, and Logged what the kernel has logged since the last look.
	Shown, Logged Trouble
	// Errors is the count that ext4 or btrfs keeps on disk until it is repaired.
	Errors int64
}

// Mounted reports whether the filesystem is mounted now.
func (f Filesystem) Mounted() bool { return f.Mount != "" }

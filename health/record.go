package health

import (
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// record is what belongs to a disk or layer whatever its kernel name.
type record struct {
	id discovery.DiskID
	// name is the latest kernel name.
	name     string
	physical bool
	targets  []*target
	// holders counts the volumes that keep it in the metrics.
	holders int

	loaded         bool
	history, saved History

	smart policy.SMART
	// asked is when SMART was last asked for. asking is set while that is in
	// flight, and overdue once it is past its deadline.
	asked           time.Time
	asking, overdue bool
	// backoff is how long a disk that has shown no SMART is left alone.
	backoff time.Duration

	// kernelFirmware is the revision that sysfs shows.
	kernelFirmware string

	meter meter
	pace  policy.Pace

	born, goodRead, goodSMART time.Time
	ioErrors                  int64
	counted                   bool
}

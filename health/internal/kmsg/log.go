package kmsg

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const (
	// maxRecord is the most that the kernel returns from one read.
	maxRecord = 8192
	// perDevice and maxDevices bound the memory that a flood of errors takes.
	perDevice  = 64
	maxDevices = 4096
	// senseReach is how many records may lie between sense data and its error.
	senseReach = 8
)

// Log remembers the latest faults of each device name. It has no goroutine:
// Poll catches up. The zero value is an empty log.
type Log struct {
	mu      sync.Mutex
	fd      int
	buffer  []byte // nil unless fd is open
	last    uint64
	devices map[string]*deviceLog
}

type deviceLog struct {
	faults   []Record
	attached uint64
	// troubles holds the latest record of each, and mounted that of the latest mount.
	troubles map[fact.Trouble]uint64
	mounted  uint64
	// sense is the SCSI sense data that waits for its error.
	sense Record
	// status is the kind of the latest NVMe status. It stands until the next, since
	// the kernel's rate limit may drop a status and let its error through.
	status Kind
}

// Open starts at the oldest record that the kernel has.
func (l *Log) Open(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("cannot open %s; the node's /dev and CAP_SYSLOG are needed: %w", path, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fd, l.buffer = fd, make([]byte, maxRecord)
	return nil
}

// Close stops reading. What was read stays.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buffer != nil {
		l.buffer = nil
		_ = unix.Close(l.fd) // it was only read
	}
}

// Poll reads what is new, and gives the number of the latest record.
func (l *Log) Poll() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.buffer != nil {
		n, err := unix.Read(l.fd, l.buffer)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) {
			continue // EPIPE: the kernel overwrote records before they were read
		}
		if err != nil || n == 0 {
			break
		}
		// The kernel gives one record at a time; a recording gives many.
		for line := range strings.Lines(string(l.buffer[:n])) {
			if r, ok := Parse(line); ok {
				l.add(r)
			}
		}
	}
	return l.last
}

func (l *Log) add(r Record) {
	l.last = r.Seq
	d := l.devices[r.Device]
	if r.Kind == Other || d == nil && len(l.devices) >= maxDevices {
		return
	}
	if d == nil {
		if l.devices == nil {
			l.devices = map[string]*deviceLog{}
		}
		d = new(deviceLog)
		l.devices[r.Device] = d
	}
	switch r.Kind {
	case Attached:
		d.attached = r.Seq
	case FilesystemTrouble:
		if d.troubles == nil {
			d.troubles = map[fact.Trouble]uint64{}
		}
		d.troubles[r.Trouble] = r.Seq
	case FilesystemMounted:
		d.mounted = r.Seq
	case MediumSense, HardwareSense:
		d.sense = r
	case FaultStatus, DenialStatus:
		d.status = r.Kind
	default:
		r = d.explain(r)
		if r.Kind == TargetError {
			return
		}
		if len(d.faults) == perDevice {
			// A flood of lesser errors must not push out the last medium error.
			oldest := 0
			if isMedium(d.faults[0]) && !slices.ContainsFunc(d.faults[1:], isMedium) {
				oldest = 1
			}
			d.faults = slices.Delete(d.faults, oldest, oldest+1)
		}
		d.faults = append(d.faults, r)
	}
}

// explain reads an error in the light of the reason that the drive gave for it.
func (d *deviceLog) explain(r Record) Record {
	sense := d.sense
	d.sense = (Record{})
	if r.Seq-sense.Seq > senseReach {
		sense.Kind = Other
	}
	switch {
	case r.Kind == IOError && sense.Kind == MediumSense:
		r.Kind = MediumError
	case r.Kind == TargetError && sense.Kind == HardwareSense:
		r.Kind = IOError
	case r.Kind == MediumError && d.status == DenialStatus:
		r.Kind = Denied
	}
	r.Unexplained = r.Unexplained && d.status == Other
	return r
}

// Denies reports whether the latest request that an NVMe namespace failed was
// denied, and did not meet a fault.
func (l *Log) Denies(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.device(name).status == DenialStatus
}

func isMedium(r Record) bool { return r.Kind == MediumError }

func (l *Log) device(name string) deviceLog {
	if d := l.devices[name]; d != nil {
		return *d
	}
	return deviceLog{}
}

// Faults gives a device's records with numbers above after, up to through.
func (l *Log) Faults(name string, after, through uint64) []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []Record
	for _, r := range l.device(name).faults {
		if after < r.Seq && r.Seq <= through {
			found = append(found, r)
		}
	}
	return found
}

// Horizon gives the record after which a name surely means the disk that has
// it now. The kernel announces each SCSI, virtio and NVMe disk, and drops its
// oldest records first. For other devices, no earlier record can be trusted.
func (l *Log) Horizon(name string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case strings.HasPrefix(name, "nvme"):
		return l.device(anyNVMe).attached
	case strings.HasPrefix(name, "sd"), strings.HasPrefix(name, "vd"):
		return l.device(name).attached
	default:
		return l.last
	}
}

// Age is how long ago the record was logged.
func (r Record) Age() time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &now) != nil {
		return 0
	}
	return max(0, time.Duration(now.Nano())-r.Uptime)
}

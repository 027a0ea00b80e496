package drive

import (
	"errors"
	"fmt"
	"sync"

	"github.com/anatol/smart.go"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Speaks reports whether a disk's transport has commands for its health. USB
// bridges are left to smartctl: the wrong command can wedge one.
func Speaks(d *discovery.BlockDevice) bool {
	switch d.Transport {
	case discovery.TransportNVMe, discovery.TransportSATA, discovery.TransportSAS, discovery.TransportSCSI:
		return true
	default:
		return false
	}
}

// CanSleep reports whether Awake has anything to ask the disk.
func CanSleep(d *discovery.BlockDevice) bool {
	return d.Rotational && Speaks(d) && d.Transport != discovery.TransportNVMe
}

// Awake asks a rotating disk whether it has stopped, without starting it. It
// gives fact.ErrStandby if so, and fact.ErrUnsupported if the disk lacks the command.
func Awake(fd int, d *discovery.BlockDevice) error {
	switch {
	case !CanSleep(d):
		return nil
	case d.Transport == discovery.TransportSATA:
		return ataAwake(descriptor(fd))
	default:
		return scsiAwake(descriptor(fd))
	}
}

// Reader asks drives for their reports. The zero value is ready.
type Reader struct {
	mu sync.Mutex
	// names holds the attribute names of each ATA model and firmware.
	names map[string]map[uint8]string
}

// Read sends the commands of the disk's transport to an open descriptor.
func (r *Reader) Read(fd int, d *discovery.BlockDevice) (*fact.Report, error) {
	switch {
	case d.Transport == discovery.TransportNVMe:
		return readNVMe(descriptor(fd))
	case errors.Is(Awake(fd, d), fact.ErrStandby):
		return nil, fact.ErrStandby
	case d.Transport == discovery.TransportSATA:
		return readATA(descriptor(fd), d.Rotational, func(model string) (map[uint8]string, error) { return r.namesOf(fd, model) })
	default:
		return readSCSI(descriptor(fd), d.Rotational)
	}
}

// namesOf asks once for each model, since smart.go compiles its whole drive
// database for every answer.
func (r *Reader) namesOf(fd int, model string) (map[uint8]string, error) {
	r.mu.Lock()
	names, ok := r.names[model]
	r.mu.Unlock()
	if ok {
		return names, nil
	}
	names, err := lookUpNames(fd)
	if err != nil {
		return nil, fmt.Errorf("cannot look up the drive's attributes: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names == nil {
		r.names = map[string]map[uint8]string{}
	}
	r.names[model] = names
	return names, nil
}

// lookUpNames takes from smart.go what only its database knows: what this
// model means by each attribute.
func lookUpNames(fd int) (names map[uint8]string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("smart.go could not decode the reply: %v", cause)
		}
	}()
	// It opens by path, and this one leads to the very device that was checked.
	device, err := smart.OpenSata(fmt.Sprintf("/proc/self/fd/%d", fd))
	if err != nil {
		return nil, err
	}
	defer func() { _ = device.Close() }() // it was only read
	page, err := device.ReadSMARTData()
	if err != nil {
		return nil, err
	}
	names = make(map[uint8]string, len(page.Attrs))
	for id, attribute := range page.Attrs {
		names[id] = attribute.Name
	}
	return names, nil
}

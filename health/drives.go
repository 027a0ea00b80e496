package health

import (
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// drives is the IO that reaches a device, and can block for ever.
type drives interface {
	// read leaves a drive that is in standby alone.
	read(a blockdev.Attachment, at discovery.Extent, into *blockdev.Buffer) (standby bool, err error)
	report(a blockdev.Attachment) (*fact.Report, error)
}

type realDrives struct{ reader drive.Reader }

func (*realDrives) read(a blockdev.Attachment, at discovery.Extent, into *blockdev.Buffer) (standby bool, err error) {
	err = a.With(func(h blockdev.Handle) error {
		if standby = mayBeAsleep(a.Device) && drive.InStandby(h.FD, a.Device); standby {
			return nil
		}
		return h.Read(at, into)
	})
	return standby, err
}

// mayBeAsleep spares a busy disk the question. On SATA it cannot be queued: it
// drains the tenant's requests, and behind some HBAs starves for as long as they come.
func mayBeAsleep(d *discovery.BlockDevice) bool {
	return drive.CanSleep(d) && blockdev.ReadTraffic(d).InFlight == 0
}

func (d *realDrives) report(a blockdev.Attachment) (report *fact.Report, err error) {
	if !drive.Speaks(a.Device) {
		return nil, fact.ErrUnsupported
	}
	err = a.With(func(h blockdev.Handle) error {
		report, err = d.reader.Read(h.FD, a.Device)
		return err
	})
	return report, err
}

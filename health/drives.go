package health

import (
	"errors"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/blockdev"
	"github.com/diskwarden/diskwarden/health/internal/drive"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// drives is the IO that reaches a device, and can block for ever.
type drives interface {
	// read first asks whether the drive is in standby, if askPower is set. It then
	// leaves it alone, and gives fact.ErrStandby.
	read(a discovery.Attachment, at discovery.Extent, into *blockdev.Buffer, askPower bool) (readResult, error)
	report(a discovery.Attachment) (*fact.Report, error)
}

type readResult struct {
	// took is the time of the read alone.
	took time.Duration
	// powerRefused is set if the drive lacks the command that tells its power state.
	powerRefused bool
}

type realDrives struct{ reader drive.Reader }

func (*realDrives) read(a discovery.Attachment, at discovery.Extent, into *blockdev.Buffer, askPower bool) (result readResult, err error) {
	err = blockdev.With(a, func(h blockdev.Handle) error {
		if askPower {
			err := drive.Awake(h.FD, a.Device)
			if errors.Is(err, fact.ErrStandby) {
				return err
			}
			result.powerRefused = errors.Is(err, fact.ErrUnsupported)
		}
		began := time.Now()
		defer func() { result.took = time.Since(began) }()
		return h.Read(at, into)
	})
	return result, err
}

func (d *realDrives) report(a discovery.Attachment) (report *fact.Report, err error) {
	if !drive.Speaks(a.Device) {
		return nil, fact.ErrUnsupported
	}
	err = blockdev.With(a, func(h blockdev.Handle) error {
		report, err = d.reader.Read(h.FD, a.Device)
		return err
	})
	return report, err
}

// Package drive owns the questions that a drive answers about itself: the
// NVMe, ATA and SCSI commands, smartctl, and the decoding of their replies into
// one fact.Report. It sends no command that changes a drive, and judges nothing.
package drive

import (
	"errors"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var errAllOnes = errors.New("the reply is all ones, as from a device that has left the bus")

func known(value int) fact.Gauge { return fact.Gauge{Value: value, Known: true} }

// celsius drops what virtual disks report for having no sensor.
func celsius(value int) fact.Gauge {
	if value <= 0 || value >= 200 {
		return fact.Gauge{}
	}
	return known(value)
}

// Package drive owns the questions that a drive answers about itself: the
// NVMe, ATA and SCSI commands, smartctl, and the decoding of their replies into
// one fact.Report. It sends no command that changes a drive, and judges nothing.
package drive

import (
	"errors"
	"math"
	"strings"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

var errAllOnes = errors.New("the reply is all ones, as from a device that has left the bus")

func known(value int) fact.Gauge { return fact.Gauge{Value: value, Known: true} }

// larger gives the higher of the gauges that are known. Neither is below zero.
func larger(a, b fact.Gauge) fact.Gauge {
	return fact.Gauge{Value: max(a.Value, b.Value), Known: a.Known || b.Known}
}

// celsius drops what virtual disks report for having no sensor.
func celsius(value int) fact.Gauge {
	if value <= 0 || value >= 200 {
		return fact.Gauge{}
	}
	return known(value)
}

// hours drops what is no count of hours, but a vendor's packing.
func hours(value uint64) fact.Gauge {
	const century = 100 * 365 * 24
	if value > century {
		return fact.Gauge{}
	}
	return known(int(value))
}

// inBytes multiplies a count of units, and saturates.
func inBytes(count, unit uint64) int64 { return int64(min(count, math.MaxInt64/unit) * unit) }

// clip bounds text that a drive or a file chose.
func clip(text string) string {
	const most = 200
	return discovery.Printable(strings.Trim(text[:min(len(text), most)], " \x00"))
}

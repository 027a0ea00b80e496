package drive

import (
	"encoding/binary"
	"slices"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// The Device Statistics log of ATA (ACS-4, 9.5). Unlike attributes, its entries
// mean the same on every drive.
const (
	ataReadLogExt               = 0x2f
	logDirectory, logStatistics = 0x00, 0x04

	statisticsList, statisticsGeneral, statisticsSolidState = 0x00, 0x01, 0x07
)

// statistic is a page of that log, and an offset in it.
type statistic struct{ page, offset uint64 }

var (
	statisticHours   = statistic{statisticsGeneral, 0x10}
	statisticWritten = statistic{statisticsGeneral, 0x18}
	statisticWear    = statistic{statisticsSolidState, 0x08}
)

func readLogCommand(log, page uint8) []byte {
	const extend = 1
	cdb := ataCommand(ataReadLogExt, 0, log, true)
	cdb[1], cdb[10] = cdb[1]|extend, page
	return cdb
}

// statistics holds the entries that are used.
type statistics struct {
	hours, wear    fact.Gauge
	sectorsWritten uint64
}

// readStatistics asks only for what the drive lists. A report is valid without them.
func readStatistics(t transport) statistics {
	var found statistics
	directory, err := ataPage(t, readLogCommand(logDirectory, 0))
	if err != nil || binary.LittleEndian.Uint16(directory[2*logStatistics:]) == 0 {
		return found
	}
	list, err := ataPage(t, readLogCommand(logStatistics, statisticsList))
	if err != nil {
		return found
	}
	const pageNumberAt, countAt, entry, supportedAndValid = 2, 8, 8, 0xc0
	for _, number := range []uint8{statisticsGeneral, statisticsSolidState} {
		if !slices.Contains(list[countAt+1:][:list[countAt]], number) {
			continue
		}
		page, err := ataPage(t, readLogCommand(logStatistics, number))
		for offset := uint64(entry); err == nil && page[pageNumberAt] == number && offset < ataSector; offset += entry {
			if value := binary.LittleEndian.Uint64(page[offset:]); value>>56&supportedAndValid == supportedAndValid {
				found.take(statistic{uint64(number), offset}, value&(1<<48-1))
			}
		}
	}
	return found
}

func (s *statistics) take(which statistic, value uint64) {
	switch which {
	case statisticHours:
		s.hours = hours(value)
	case statisticWritten:
		s.sectorsWritten = value
	case statisticWear:
		s.wear = known(int(value & 0xff))
	}
}

// takeUsage weighs the statistics against the attributes, which the report has taken already.
func takeUsage(r *fact.Report, attributes []fact.Attribute, s statistics, sector uint64) {
	// Many WD and SanDisk drives leave the statistic at 0, or far behind.
	r.PowerOnHours = larger(r.PowerOnHours, s.hours)
	r.BytesWritten = inBytes(s.sectorsWritten, sector)
	if r.Rotational {
		attributes = nil // hard disks use the IDs of wear for other things
	}
	r.Wear = ataWear(attributes, s.wear)
}

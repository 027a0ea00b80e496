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

// readStatistics asks only for what the drive lists. The report is valid without them.
func readStatistics(t transport, r *fact.Report, sector uint64) {
	directory, err := ataPage(t, readLogCommand(logDirectory, 0))
	if err != nil || binary.LittleEndian.Uint16(directory[2*logStatistics:]) == 0 {
		return
	}
	list, err := ataPage(t, readLogCommand(logStatistics, statisticsList))
	if err != nil {
		return
	}
	const pageNumberAt, countAt, entry, supportedAndValid = 2, 8, 8, 0xc0
	for _, number := range []uint8{statisticsGeneral, statisticsSolidState} {
		if !slices.Contains(list[countAt+1:][:list[countAt]], number) {
			continue
		}
		page, err := ataPage(t, readLogCommand(logStatistics, number))
		for offset := uint64(entry); err == nil && page[pageNumberAt] == number && offset < ataSector; offset += entry {
			if value := binary.LittleEndian.Uint64(page[offset:]); value>>56&supportedAndValid == supportedAndValid {
				takeStatistic(r, statistic{uint64(number), offset}, value&(1<<48-1), sector)
			}
		}
	}
}

func takeStatistic(r *fact.Report, which statistic, value, sector uint64) {
	switch which {
	case statisticHours:
		r.PowerOnHours = hours(value)
	case statisticWritten:
		r.BytesWritten = inBytes(value, sector)
	case statisticWear:
		takeWear(r, int(value&0xff))
	}
}

// takeWear keeps the highest figure, since drives leave some sources at 0.
func takeWear(r *fact.Report, percent int) { r.Wear = known(max(r.Wear.Value, percent)) }

package drive

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// SCSI commands and log pages (SPC-4, 7.3; SBC-3, 6.3).
const (
	opRequestSense   = 0x03
	opLogSense       = 0x4d
	opReadDefectData = 0xb7

	pageSupported   = 0x00
	pageWriteErrors = 0x02
	pageReadErrors  = 0x03
	pageVerify      = 0x05
	pageTemperature = 0x0d
	pageSelfTests   = 0x10
	pageSolidState  = 0x11
	pageScan        = 0x15
	pageExceptions  = 0x2f

	subpagePendingDefects = 0x01
	parameterUncorrected  = 6

	logHeader = 4
	// maxLogPage is more than any page that is read here needs.
	maxLogPage = 4096
)

// scsiDrive collects what one reading finds.
type scsiDrive struct {
	transport
	report *fact.Report
}

// send repeats a command that met a unit attention. A drive may also deliver
// its failure prediction as the sense data of any command, and only once.
func (d scsiDrive) send(cdb []byte, size int) ([]byte, error) {
	for attempt := 0; ; attempt++ {
		reply, err := d.scsi(cdb, size)
		if err != nil {
			return nil, err
		}
		key, asc, ascq := reply.sense.codes()
		takeException(d.report, asc, ascq)
		if key != keyUnitAttention || attempt == 2 {
			return reply.data, reply.sense.err()
		}
	}
}

func takeException(r *fact.Report, asc, ascq uint8) {
	if asc == fact.ASCPrediction {
		r.Verdict, r.ASC, r.ASCQ = fact.Failing, asc, ascq
	} else if asc == fact.ASCWarning && r.ASC == 0 {
		r.ASC, r.ASCQ = asc, ascq
	}
}

func requestSense() (cdb []byte, size int) {
	const room = 32
	return []byte{0: opRequestSense, 4: room, 5: 0}, room
}

func scsiAwake(t transport) error {
	const ascLowPower, ascNotReady, ascqNeedsStart = 0x5e, 0x04, 0x02
	reply, err := t.scsi(requestSense())
	if err != nil || len(reply.sense) > 0 {
		return cmp.Or(err, reply.sense.err())
	}
	// The other low power conditions are idle ones, with the platters turning.
	standby := []uint8{0x02, 0x04, 0x09, 0x0a, 0x43}
	key, asc, ascq := sense(reply.data).codes()
	inStandby := asc == ascLowPower && slices.Contains(standby, ascq)
	stopped := key == keyNotReady && asc == ascNotReady && ascq == ascqNeedsStart
	if inStandby || stopped {
		return fact.ErrStandby
	}
	return nil
}

// logPage gives a page's body. It asks for the length first, since some drives
// refuse a request for more than they have.
func (d scsiDrive) logPage(page, subpage uint8) ([]byte, error) {
	const cumulativeValues = 0x40
	ask := func(size int) ([]byte, error) {
		data, err := d.send([]byte{0: opLogSense, 2: cumulativeValues | page, 3: subpage, 7: byte(size >> 8), 8: byte(size), 9: 0}, size)
		switch {
		case err != nil:
			return nil, fmt.Errorf("LOG SENSE 0x%02x: %w", page, err)
		case len(data) < logHeader || data[0]&0x3f != page || data[1] != subpage:
			return nil, fmt.Errorf("LOG SENSE 0x%02x: the reply is short, or another page", page)
		default:
			return data, nil
		}
	}
	header, err := ask(logHeader)
	if err != nil {
		return nil, err
	}
	size := min(logHeader+int(binary.BigEndian.Uint16(header[2:])), maxLogPage)
	data, err := ask(size + size%2)
	if err != nil {
		return nil, err
	}
	if len(data) < size {
		return nil, fmt.Errorf("LOG SENSE 0x%02x: the reply has %d of %d bytes", page, len(data), size)
	}
	return data[logHeader:size], nil
}

// parameters splits a page's body by code. One that is cut short is left out.
func parameters(body []byte) map[uint16][]byte {
	found := map[uint16][]byte{}
	for len(body) >= 4 && len(body) >= 4+int(body[3]) {
		end := 4 + int(body[3])
		found[binary.BigEndian.Uint16(body)], body = body[4:end], body[end:]
	}
	return found
}

// bigEndian reads a counter of any width, and saturates.
func bigEndian(field []byte) (n uint64) {
	for _, b := range field {
		if n>>56 != 0 {
			return math.MaxUint64
		}
		n = n<<8 | uint64(b)
	}
	return n
}

func readSCSI(t transport, rotational bool) (*fact.Report, error) {
	d := scsiDrive{t, &fact.Report{Rotational: rotational}}
	err := d.readLogs()
	if d.report.ASC == 0 {
		if data, senseErr := d.send(requestSense()); senseErr == nil {
			_, asc, ascq := sense(data).codes()
			takeException(d.report, asc, ascq)
		}
	}
	hasFigures := len(d.report.Counters) > 0 || d.report.Wear.Known
	switch r := d.report; {
	case r.Verdict == fact.Failing: // a lesser error must not hide that
		return r, nil
	case err != nil:
		return nil, err
	case r.Verdict == fact.NoVerdict && r.ASC == 0 && !hasFigures:
		return nil, fact.ErrUnsupported // a RAID volume or a virtual disk
	default:
		return r, nil
	}
}

// readLogs fails rather than leave out a counter: a sum of fewer pages would
// pass for a fall, and the next whole one for growth.
func (d scsiDrive) readLogs() error {
	supported, err := d.logPage(pageSupported, 0)
	if err != nil {
		return err
	}
	for _, page := range []uint8{pageExceptions, pageWriteErrors, pageReadErrors, pageVerify, pageTemperature, pageSelfTests, pageSolidState} {
		if !slices.Contains(supported, page) {
			continue
		}
		body, err := d.logPage(page, 0)
		countersLost := page <= pageVerify && !errors.Is(err, fact.ErrUnsupported)
		if err != nil && (countersLost || page == pageExceptions) {
			return err
		}
		takeLogPage(d.report, page, parameters(body))
	}
	if slices.Contains(supported, pageScan) {
		d.readPowerOnTime()
		body, _ := d.logPage(pageScan, subpagePendingDefects) // few drives have it
		if count := parameters(body)[0]; len(count) == 4 {
			d.report.Count(fact.Pending, bigEndian(count))
		}
	}
	if d.report.Verdict != fact.NoVerdict || len(d.report.Counters) > 0 {
		d.readGrownDefects()
	}
	return nil
}

func takeLogPage(r *fact.Report, page uint8, p map[uint16][]byte) {
	switch page {
	case pageExceptions:
		if general := p[0]; len(general) >= 2 {
			r.Verdict = max(r.Verdict, fact.Passed)
			takeException(r, general[0], general[1])
			if len(general) >= 3 {
				r.Temperature = celsius(int(general[2]))
			}
		}
	case pageWriteErrors, pageReadErrors, pageVerify:
		if count := p[parameterUncorrected]; len(count) > 0 {
			r.Count(fact.Uncorrectable, bigEndian(count))
		}
	case pageTemperature:
		if len(p[0]) >= 2 {
			r.Temperature = celsius(int(p[0][1]))
		}
		if len(p[1]) >= 2 {
			r.TemperatureLimit = celsius(int(p[1][1]))
		}
	case pageSolidState:
		if len(p[1]) >= 4 {
			r.Wear = known(int(p[1][3]))
		}
	case pageSelfTests:
		var tests []selfTest
		for code := uint16(1); len(p[code]) >= 4 && code <= maxSCSISelfTests; code++ {
			tests = append(tests, scsiSelfTest(p[code][0]>>5, p[code][0]&0xf, bigEndian(p[code][2:4])))
		}
		r.SelfTest = standingFailure(tests)
	}
}

const maxSCSISelfTests = 20

// readPowerOnTime takes the first parameter of the Background Scan Results page,
// which begins with the accumulated power-on minutes.
func (d scsiDrive) readPowerOnTime() {
	body, _ := d.logPage(pageScan, 0) // the report stands without it
	if status := parameters(body)[0]; len(status) >= 4 {
		d.report.PowerOnHours = hours(bigEndian(status[:4]) / 60)
	}
}

// readGrownDefects asks for the header of the grown list alone (SBC-3, 5.16).
// Many drives have no list, which is no error.
func (d scsiDrive) readGrownDefects() {
	const grownList, bothLists, bytesFromIndex, header = 0x08, 0x18, 0x04, 8
	data, err := d.send([]byte{0: opReadDefectData, 1: grownList | bytesFromIndex, 9: header, 11: 0}, header)
	if err != nil || len(data) < header || data[1]&bothLists != grownList {
		return
	}
	// A drive may answer in another format than the one that was asked for.
	if size := [8]uint32{0: 4, 1: 8, 2: 8, 3: 8, 4: 8, 5: 8}[data[1]&7]; size != 0 {
		d.report.Count(fact.Reallocated, uint64(binary.BigEndian.Uint32(data[4:])/size))
	}
}

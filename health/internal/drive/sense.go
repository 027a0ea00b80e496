package drive

import (
	"fmt"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// sense is SCSI sense data, in fixed or descriptor format (SPC-4, 4.5).
type sense []byte

// Sense keys.
const (
	keyNoSense        = 0x0
	keyRecovered      = 0x1
	keyNotReady       = 0x2
	keyIllegalRequest = 0x5
	keyUnitAttention  = 0x6
)

// at reads beyond the end as zero, since drives may cut sense data short.
func (s sense) at(i int) byte {
	if i < len(s) {
		return s[i]
	}
	return 0
}

func (s sense) fixed() bool       { return s.at(0)&0x7e == 0x70 }
func (s sense) descriptors() bool { return s.at(0)&0x7e == 0x72 }

func (s sense) codes() (key, asc, ascq uint8) {
	switch {
	case s.fixed():
		return s.at(2) & 0xf, s.at(12), s.at(13)
	case s.descriptors():
		return s.at(1) & 0xf, s.at(2), s.at(3)
	default:
		return keyNoSense, 0, 0
	}
}

// err is nil if the command did its work.
func (s sense) err() error {
	switch key, asc, ascq := s.codes(); {
	case len(s) > 0 && !s.fixed() && !s.descriptors():
		return fmt.Errorf("the command failed with sense data of unknown format 0x%02x", s[0])
	case key == keyNoSense, key == keyRecovered:
		return nil
	case key == keyIllegalRequest:
		return fact.ErrUnsupported
	default:
		return fmt.Errorf("the command failed with sense key 0x%x, ASC 0x%02x, ASCQ 0x%02x", key, asc, ascq)
	}
}

// registers is what an ATA command left behind.
type registers struct{ status, count, mid, high uint8 }

// ataRegisters follows SAT-3, 12.2.2.6 and 12.2.2.7.
func (s sense) ataRegisters() (registers, bool) {
	const returnDescriptor, descriptorSize, ascqRegistersAvailable = 0x09, 14, 0x1d
	_, asc, ascq := s.codes()
	available := asc == 0 && ascq == ascqRegistersAvailable
	if s.fixed() && len(s) >= 14 && available {
		return registers{status: s[4], count: s[6], mid: s[10], high: s[11]}, true
	}
	for i := 8; s.descriptors() && i+descriptorSize <= len(s); i += 2 + int(s[i+1]) {
		if s[i] == returnDescriptor {
			return registers{status: s[i+13], count: s[i+5], mid: s[i+9], high: s[i+11]}, true
		}
	}
	return registers{}, false
}

package drive

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// ATA commands and SMART features (ACS-3, 7.3, 7.12 and 7.48).
const (
	ataSMART          = 0xb0
	ataCheckPowerMode = 0xe5
	ataIdentify       = 0xec

	smartReadData       = 0xd0
	smartReadThresholds = 0xd1
	smartReadLog        = 0xd5
	smartReturnStatus   = 0xda
	smartSelfTestLog    = 0x06

	// A SMART command carries these in LBA mid and high. RETURN STATUS answers
	// with the same two if the drive is well, and with the others if it is not.
	smartMid, smartHigh     = 0x4f, 0xc2
	failingMid, failingHigh = 0xf4, 0x2c

	ataStatusError = 0x01
	ataSector      = 512
)

// ataCommand builds ATA PASS-THROUGH (16) (SAT-3, 12.2.2.3). Without data, it
// asks for the registers instead.
func ataCommand(command, feature, page uint8, data bool) []byte {
	const passThrough16, nonData, pioIn, returnRegisters, countedSectorsIn = 0x85, 3 << 1, 4 << 1, 0x2c, 0x0e
	cdb := []byte{0: passThrough16, 1: nonData, 2: returnRegisters, 4: feature, 8: page, 14: command, 15: 0}
	if data {
		cdb[1], cdb[2], cdb[6] = pioIn, countedSectorsIn, 1
	}
	if command == ataSMART {
		cdb[10], cdb[12] = smartMid, smartHigh
	}
	return cdb
}

// ataRegisters gives ErrUnsupported where a controller does not pass them on.
func ataRegisters(t transport, command, feature uint8) (registers, error) {
	reply, err := t.scsi(ataCommand(command, feature, 0, false), 0)
	switch regs, ok := reply.sense.ataRegisters(); {
	case err != nil:
		return registers{}, err
	case !ok:
		return registers{}, cmp.Or(reply.sense.err(), fact.ErrUnsupported)
	case regs.status&ataStatusError != 0:
		return registers{}, errors.New("the drive aborted the command")
	default:
		return regs, nil
	}
}

func ataAwake(t transport) error {
	const standbyZ, standbyY = 0x00, 0x01
	regs, err := ataRegisters(t, ataCheckPowerMode, 0)
	if err == nil && (regs.count == standbyZ || regs.count == standbyY) {
		return fact.ErrStandby
	}
	return err
}

func ataVerdict(t transport) (fact.Verdict, error) {
	switch regs, err := ataRegisters(t, ataSMART, smartReturnStatus); {
	case regs.mid == smartMid && regs.high == smartHigh:
		return fact.Passed, nil
	case regs.mid == failingMid && regs.high == failingHigh:
		return fact.Failing, nil
	default:
		return fact.NoVerdict, err
	}
}

func ataPage(t transport, cdb []byte) ([]byte, error) {
	reply, err := t.scsi(cdb, ataSector)
	if err == nil {
		err = reply.sense.err()
	}
	switch {
	case err != nil:
		return nil, err
	case len(reply.data) != ataSector:
		return nil, fmt.Errorf("the reply has %d bytes, not %d", len(reply.data), ataSector)
	case slices.Min(reply.data) == 0xff:
		return nil, errAllOnes
	default:
		return reply.data, nil
	}
}

// smartPage also checks that the bytes of the page add up to zero.
func smartPage(t transport, feature, page uint8) ([]byte, error) {
	data, err := ataPage(t, ataCommand(ataSMART, feature, page, true))
	var sum byte
	for _, b := range data {
		sum += b
	}
	if sum != 0 {
		return nil, errors.New("the page's checksum is wrong")
	}
	return data, err
}

// readATA takes the drive's attribute names from namesOf, by model and firmware.
func readATA(t transport, rotational bool, namesOf func(model string) (map[uint8]string, error)) (*fact.Report, error) {
	identity, err := ataPage(t, ataCommand(ataIdentify, 0, 0, true))
	if err != nil {
		return nil, fmt.Errorf("IDENTIFY DEVICE: %w", err)
	}
	// Words of IDENTIFY DEVICE (ACS-3, 7.12.7).
	const firmware, model, modelEnd, supported, extended, enabled = 23, 27, 47, 82, 84, 85
	word := func(i int) uint16 { return binary.LittleEndian.Uint16(identity[2*i:]) }
	if word(supported)&1 == 0 {
		return nil, fact.ErrUnsupported
	}
	if word(enabled)&1 == 0 {
		return nil, errors.New("SMART is switched off in the drive; switch it on with smartctl -s on")
	}

	verdict, verdictErr := ataVerdict(t)
	r := &fact.Report{Rotational: rotational, Verdict: verdict, Firmware: ataString(identity[2*firmware : 2*model])}
	attributes, err := readAttributes(t, func() (map[uint8]string, error) { return namesOf(string(identity[2*firmware : 2*modelEnd])) })
	switch {
	case r.Verdict == fact.Failing: // a lesser error must not hide that
	case err != nil:
		return nil, err
	case verdictErr != nil && !errors.Is(verdictErr, fact.ErrUnsupported):
		r.Gap = "cannot get the drive's own verdict: " + verdictErr.Error()
	case r.Verdict == fact.NoVerdict && len(attributes) == 0:
		return nil, fact.ErrUnsupported
	case r.Verdict == fact.NoVerdict && !slices.ContainsFunc(attributes, func(a fact.Attribute) bool { return a.Threshold > 0 }):
		r.Gap = "the drive gives neither a verdict nor thresholds to judge its attributes by"
	}
	TakeAttributes(r, attributes)
	if hasSelfTests := word(extended)&2 != 0; hasSelfTests {
		if log, err := smartPage(t, smartReadLog, smartSelfTestLog); err == nil {
			r.SelfTest = decodeSelfTests(log)
		}
	}
	var stats statistics
	hasLogs := word(extended)&(1<<5) != 0
	if hasLogs && !rotational && !mayFreezeOnLogDirectory(ataString(identity[2*model:2*modelEnd])) {
		stats = readStatistics(t)
	}
	takeUsage(r, attributes, stats, logicalSector(word))
	return r, nil
}

// ataString undoes the swap of each pair of characters.
func ataString(field []byte) string {
	var text []byte
	for pair := range slices.Chunk(field, 2) {
		text = append(text, pair[1], pair[0])
	}
	return clip(string(text))
}

// logicalSector takes the words of IDENTIFY DEVICE, and gives bytes.
func logicalSector(word func(int) uint16) uint64 {
	const sizes, words, validMask, validAndLong = 106, 117, 0xd000, 0x5000
	if word(sizes)&validMask != validAndLong {
		return ataSector
	}
	return max(2*(uint64(word(words+1))<<16|uint64(word(words))), ataSector)
}

func readAttributes(t transport, lookUp func() (map[uint8]string, error)) ([]fact.Attribute, error) {
	data, err := smartPage(t, smartReadData, 0)
	if err != nil {
		return nil, fmt.Errorf("SMART READ DATA: %w", err)
	}
	// Thresholds are obsolete in the standard. Without them the verdict remains.
	thresholds, _ := smartPage(t, smartReadThresholds, 1)
	// Where smart.go's own commands are refused, the usual meanings apply.
	names, _ := lookUp()
	return decodeAttributes(data, thresholds, names), nil
}

// decodeAttributes reads the 30 entries of 12 bytes that both pages have after
// their version. An empty entry may come before used ones.
func decodeAttributes(data, thresholds []byte, names map[uint8]string) []fact.Attribute {
	const first, size, end = 2, 12, 2 + 30*12
	var limits [256]uint8
	for i := first; i+size <= min(end, len(thresholds)); i += size {
		limits[thresholds[i]] = thresholds[i+1]
	}
	var attributes []fact.Attribute
	for i := first; i+size <= min(end, len(data)); i += size {
		if entry := data[i : i+size]; entry[0] != 0 {
			attributes = append(attributes, fact.Attribute{
				ID: entry[0], Name: names[entry[0]], PreFail: entry[1]&1 != 0, Current: entry[3], Threshold: limits[entry[0]],
				Raw: binary.LittleEndian.Uint64(entry[3:]) >> 16,
			})
		}
	}
	return attributes
}

// decodeSelfTests walks the ring of 21 entries back from the newest.
func decodeSelfTests(log []byte) string {
	const first, size, entries, newestAt = 2, 24, 21, 508
	if len(log) < ataSector || log[newestAt] == 0 || log[newestAt] > entries {
		return ""
	}
	var tests []selfTest
	for back := range entries {
		if entry := log[first+(int(log[newestAt])-1-back+entries)%entries*size:][:size]; slices.Max(entry) != 0 {
			tests = append(tests, ataSelfTest(entry[0], entry[1], uint64(binary.LittleEndian.Uint16(entry[2:]))))
		}
	}
	return standingFailure(tests)
}

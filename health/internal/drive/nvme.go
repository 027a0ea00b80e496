package drive

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/anatol/smart.go"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

const (
	// The SMART / Health Information log (NVMe Base 2.0, 5.16.1.3).
	nvmeHealthPage = 0x02
	nvmeHealthSize = 512
	zeroCelsius    = 273
	nvmeDataUnit   = 512_000

	// The Device Self-test log (5.16.1.7): a header, then the results, newest first.
	nvmeSelfTestPage                                     = 0x06
	nvmeSelfTestHeader, nvmeSelfTestEntry, nvmeSelfTests = 4, 28, 20
	// oacsSelfTest is the bit of Optional Admin Command Support that announces it.
	oacsSelfTest = 1 << 4
)

func readNVMe(t transport) (*fact.Report, error) {
	page, err := t.nvmeLog(nvmeHealthPage, nvmeHealthSize)
	if err != nil {
		return nil, err
	}
	r, err := decodeNVMe(page)
	if err != nil {
		return nil, err
	}
	// The health log stands without the rest. A drive that is asked for a log that
	// it lacks counts that as an error, so it is first asked whether it has it.
	var controller smart.NvmeIdentController
	if data, err := t.nvmeController(); err == nil {
		_, _ = binary.Decode(data, binary.LittleEndian, &controller) // short data leaves it empty
	}
	r.Firmware = clip(controller.FirmwareRev())
	if controller.Oacs&oacsSelfTest != 0 {
		if log, err := t.nvmeLog(nvmeSelfTestPage, nvmeSelfTestHeader+nvmeSelfTests*nvmeSelfTestEntry); err == nil {
			r.SelfTest = decodeNVMeSelfTests(log)
		}
	}
	return r, nil
}

func decodeNVMeSelfTests(log []byte) string {
	var tests []selfTest
	for entry := range slices.Chunk(log[min(nvmeSelfTestHeader, len(log)):], nvmeSelfTestEntry) {
		if len(entry) == nvmeSelfTestEntry {
			tests = append(tests, nvmeSelfTest(entry[0]>>4, entry[0]&0xf, binary.LittleEndian.Uint64(entry[4:])))
		}
	}
	return standingFailure(tests)
}

func decodeNVMe(page []byte) (*fact.Report, error) {
	var log smart.NvmeSMARTLog
	if _, err := binary.Decode(page, binary.LittleEndian, &log); err != nil {
		return nil, fmt.Errorf("the health log has %d bytes, not %d", len(page), nvmeHealthSize)
	}
	switch page = page[:nvmeHealthSize]; {
	case slices.Max(page) == 0:
		return nil, fact.ErrUnsupported // as the virtual disks of some clouds answer
	case slices.Min(page) == 0xff:
		return nil, errAllOnes
	}
	r := &fact.Report{
		NVMe: true, Warning: log.CritWarning, Temperature: celsius(int(log.Temperature) - zeroCelsius),
		Wear: known(int(log.PercentUsed)), Spare: known(int(log.AvailSpare)), SpareThreshold: known(int(log.SpareThresh)),
	}
	r.PowerOnHours, r.BytesWritten = hours(log.PowerOnHours.Val[0]), inBytes(log.DataUnitsWritten.Val[0], nvmeDataUnit)
	if log.MediaErrors.Val[1] != 0 {
		r.Count(fact.Uncorrectable, math.MaxUint64)
	} else {
		r.Count(fact.Uncorrectable, log.MediaErrors.Val[0])
	}
	return r, nil
}

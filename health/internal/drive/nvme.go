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
)

func readNVMe(t transport) (*fact.Report, error) {
	page, err := t.nvmeLog(nvmeHealthPage, nvmeHealthSize)
	if err != nil {
		return nil, err
	}
	return decodeNVMe(page)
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
	if log.MediaErrors.Val[1] != 0 {
		r.Count(fact.Uncorrectable, math.MaxUint64)
	} else {
		r.Count(fact.Uncorrectable, log.MediaErrors.Val[0])
	}
	return r, nil
}

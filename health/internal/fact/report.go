package fact

import "errors"

// Why there is no report, other than a fault.
var (
	ErrUnsupported = errors.New("the device has no SMART")
	ErrStandby     = errors.New("the drive is in standby")
)

// Verdict is a drive's opinion of itself.
type Verdict int

// The verdicts.
const (
	NoVerdict Verdict = iota
	Passed
	Failing
)

// Counter names a count of errors, whatever the protocol. The values are
// stored in the ledger.
type Counter string

// The counters.
const (
	// Reallocated is ATA attribute 5, or the SCSI grown defect list.
	Reallocated Counter = "reallocated"
	// Pending is ATA attribute 197, or SCSI pending defects.
	Pending Counter = "pending"
	// OfflineUncorrectable is ATA attribute 198.
	OfflineUncorrectable Counter = "offline_uncorrectable"
	// Uncorrectable is ATA attribute 187, NVMe media errors, or SCSI
	// uncorrected read, write and verify errors.
	Uncorrectable Counter = "uncorrectable"
	// CommandTimeouts is ATA attribute 188.
	CommandTimeouts Counter = "command_timeouts"
	// LinkErrors is ATA attribute 199.
	LinkErrors Counter = "link_errors"
)

// Gauge is a number that a drive may not report.
type Gauge struct {
	Value int
	Known bool
}

// NVMe critical warning bits (NVMe Base 2.0, 5.16.1.3).
const (
	WarnSpare       = 0x01
	WarnTemperature = 0x02
	WarnReliability = 0x04
	WarnReadOnly    = 0x08
	WarnBackup      = 0x10
	WarnMemory      = 0x20
)

// SCSI informational exceptions (SPC-4, 4.5.6).
const (
	ASCWarning     = 0x0b
	ASCPrediction  = 0x5d
	ASCQOverheated = 0x01
)

// Report is what one drive said of itself.
type Report struct {
	// Model, Serial and Size come from smartctl only.
	Model, Serial    string
	Size             int64
	Rotational, NVMe bool
	// Firmware is empty for SCSI, where the kernel has it whole.
	Firmware string

	// Verdict is for ATA and SCSI. NVMe has Warning in its place.
	Verdict Verdict
	Warning uint8
	// Gap says what the drive left unanswered, if that could hide a failure.
	Gap string
	// ASC and ASCQ are a SCSI drive's informational exception.
	ASC, ASCQ uint8
	// Tripped lists the ATA attributes that are at their threshold now.
	Tripped []Attribute
	// SelfTest says how a self-test failed, if none as thorough has passed since.
	SelfTest string
	Counters map[Counter]int64

	// Temperature and TemperatureLimit are in Celsius, the others in percent.
	Temperature, TemperatureLimit Gauge
	Wear, Spare, SpareThreshold   Gauge
	PowerOnHours                  Gauge
	// BytesWritten is what hosts have written in the drive's life, or 0 if it does not tell.
	BytesWritten int64
}

// Count adds to a counter.
func (r *Report) Count(c Counter, value uint64) {
	const most = 1 << 60 // so that sums and differences cannot overflow
	if r.Counters == nil {
		r.Counters = map[Counter]int64{}
	}
	r.Counters[c] = min(r.Counters[c]+int64(min(value, most)), most)
}

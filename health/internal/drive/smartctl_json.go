package drive

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// number is a count in smartctl's JSON, which may be missing, or 128 bits wide.
type number struct {
	value uint64
	known bool
}

func (n *number) UnmarshalJSON(text []byte) error {
	if exact, err := strconv.ParseUint(string(text), 10, 64); err == nil {
		*n = number{exact, true}
	} else if rough, err := strconv.ParseFloat(string(text), 64); err == nil && rough >= 0 {
		*n = number{uint64(min(rough, math.MaxInt64/2)), true}
	}
	return nil
}

func (n number) byte() uint8 { return uint8(min(n.value, math.MaxUint8)) }

func (n number) gauge() fact.Gauge { return fact.Gauge{Value: int(n.byte()), Known: n.known} }

type coded struct {
	Value number `json:"value"`
}

type smartctlAttribute struct {
	ID         number  `json:"id"`
	Name       string  `json:"name"`
	Value      number  `json:"value"`
	Threshold  number  `json:"thresh"`
	WhenFailed *string `json:"when_failed"`
	Flags      struct {
		PreFail bool `json:"prefailure"`
	} `json:"flags"`
	Raw coded `json:"raw"`
}

type smartctlErrors struct {
	Uncorrected number `json:"total_uncorrected_errors"`
}

// smartctlOutput is the part of smartctl --json that is used.
type smartctlOutput struct {
	Smartctl *struct {
		ExitStatus number `json:"exit_status"`
		Messages   []struct {
			String string `json:"string"`
		} `json:"messages"`
	} `json:"smartctl"`
	Device *struct {
		Protocol string `json:"protocol"`
	} `json:"device"`
	Model        string `json:"model_name"`
	SCSIModel    string `json:"scsi_model_name"`
	Serial       string `json:"serial_number"`
	Firmware     string `json:"firmware_version"`
	SCSIRevision string `json:"scsi_revision"`
	Block        number `json:"logical_block_size"`
	PowerOn      struct {
		Hours number `json:"hours"`
	} `json:"power_on_time"`
	// EnduranceUsed is smartctl's own summary, from version 7.5.
	EnduranceUsed struct {
		Percent number `json:"current_percent"`
	} `json:"endurance_used"`
	Capacity struct {
		Bytes number `json:"bytes"`
	} `json:"user_capacity"`
	NVMeCapacity number `json:"nvme_total_capacity"`
	Rotation     number `json:"rotation_rate"`
	Status       struct {
		Passed *bool `json:"passed"`
		NVMe   coded `json:"nvme"`
		SCSI   struct {
			ASC  number `json:"asc"`
			ASCQ number `json:"ascq"`
		} `json:"scsi"`
	} `json:"smart_status"`
	Temperature struct {
		Current number `json:"current"`
		Trip    number `json:"drive_trip"`
	} `json:"temperature"`

	NVMe *struct {
		Warning        number `json:"critical_warning"`
		Temperature    number `json:"temperature"`
		Spare          number `json:"available_spare"`
		SpareThreshold number `json:"available_spare_threshold"`
		Used           number `json:"percentage_used"`
		MediaErrors    number `json:"media_errors"`
		Written        number `json:"data_units_written"`
	} `json:"nvme_smart_health_information_log"`

	Attributes struct {
		Table []smartctlAttribute `json:"table"`
	} `json:"ata_smart_attributes"`
	Statistics struct {
		Pages []struct {
			Number number `json:"number"`
			Table  []struct {
				Offset number `json:"offset"`
				// Value is left out if the drive marks it as not valid.
				Value number `json:"value"`
			} `json:"table"`
		} `json:"pages"`
	} `json:"ata_device_statistics"`

	GrownDefects   number `json:"scsi_grown_defect_list"`
	Endurance      number `json:"scsi_percentage_used_endurance_indicator"`
	PendingDefects struct {
		Count number `json:"count"`
	} `json:"scsi_pending_defects"`
	Errors struct {
		Read   smartctlErrors `json:"read"`
		Write  smartctlErrors `json:"write"`
		Verify smartctlErrors `json:"verify"`
	} `json:"scsi_error_counter_log"`
}

// DecodeSmartctl reads the output of smartctl --json. If that is well formed
// but holds no health data, the error comes with a report that names the drive.
func DecodeSmartctl(text []byte) (*fact.Report, error) {
	if len(text) > MaxSmartctlOutput {
		return nil, errTooLarge
	}
	// Some versions print stray text before or after the JSON.
	start := bytes.IndexByte(text, '{')
	if start < 0 {
		return nil, errNoJSON
	}
	out, tests, err := parseSmartctl(text[start:])
	if err != nil {
		return nil, fmt.Errorf("it is not the output of smartctl --json: %s", clip(err.Error()))
	}
	r := &fact.Report{
		Model: clip(cmp.Or(out.Model, out.SCSIModel)), Serial: clip(out.Serial), Firmware: clip(cmp.Or(out.Firmware, out.SCSIRevision)),
		Size:        int64(min(cmp.Or(out.Capacity.Bytes.value, out.NVMeCapacity.value), math.MaxInt64)),
		Temperature: celsius(out.Temperature.Current.gauge().Value), TemperatureLimit: celsius(out.Temperature.Trip.gauge().Value),
		SelfTest: standingFailure(tests),
	}
	if out.Status.Passed != nil {
		r.Verdict = map[bool]fact.Verdict{true: fact.Passed, false: fact.Failing}[*out.Status.Passed]
	}
	out.takeATA(r)
	out.takeSCSI(r)
	out.takeNVMe(r)
	switch {
	case r.Verdict != fact.NoVerdict, r.NVMe, len(r.Counters) > 0, len(out.Attributes.Table) > 0:
		return r, nil
	case out.Smartctl == nil && out.Device == nil && r.Model == "":
		return nil, errors.New("it is JSON, but not the output of smartctl --json")
	default:
		return r, out.whyEmpty()
	}
}

// parseSmartctl reads the object with which the text begins.
func parseSmartctl(text []byte) (*smartctlOutput, []selfTest, error) {
	var out smartctlOutput
	decoder := json.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&out); err != nil {
		return nil, nil, err
	}
	tests, err := smartctlSelfTests(text[:decoder.InputOffset()])
	return &out, tests, err
}

func (out *smartctlOutput) whyEmpty() error {
	const badCommandLine, openFailed, commandFailed = 0x01, 0x02, 0x04
	if out.Smartctl == nil {
		return fact.ErrUnsupported
	}
	var said string
	for _, m := range out.Smartctl.Messages {
		if strings.Contains(m.String, "STANDBY") || strings.Contains(m.String, "SLEEP") {
			return fact.ErrStandby
		}
		said = cmp.Or(said, m.String)
	}
	// A RAID volume or a virtual disk speaks SCSI, and refuses the commands for good.
	isDrive := out.Device != nil && (out.Device.Protocol == "ATA" || out.Device.Protocol == "NVMe")
	if status := out.Smartctl.ExitStatus.value; status&(badCommandLine|openFailed) != 0 || status&commandFailed != 0 && isDrive {
		return fmt.Errorf("smartctl exited with status %d: %s", status, clip(cmp.Or(said, "it gave no reason")))
	}
	return fact.ErrUnsupported
}

func (out *smartctlOutput) takeNVMe(r *fact.Report) {
	log := out.NVMe
	if log == nil {
		if warning := out.Status.NVMe.Value; warning.known {
			r.NVMe, r.Warning, r.Verdict = true, warning.byte(), fact.NoVerdict
		}
		return
	}
	// smartctl says FAILED for any warning bit, heat included. The bits say more.
	if log.Warning.known {
		r.Verdict = fact.NoVerdict
	}
	r.NVMe, r.Rotational, r.Warning = true, false, log.Warning.byte()
	r.Wear, r.Spare, r.SpareThreshold = cmp.Or(log.Used.gauge(), r.Wear), log.Spare.gauge(), log.SpareThreshold.gauge()
	r.Temperature = cmp.Or(r.Temperature, celsius(log.Temperature.gauge().Value))
	r.BytesWritten = inBytes(log.Written.value, nvmeDataUnit)
	if log.MediaErrors.known {
		r.Count(fact.Uncorrectable, log.MediaErrors.value)
	}
}

func (out *smartctlOutput) takeATA(r *fact.Report) {
	// Older disks do not tell their speed, but only those spin up.
	const idSpinUpTime, idSpinRetries = 3, 10
	has := func(id uint64) bool {
		return slices.ContainsFunc(out.Attributes.Table, func(a smartctlAttribute) bool { return a.ID.value == id })
	}
	spins := has(idSpinUpTime) && has(idSpinRetries)
	r.Rotational = out.Rotation.value > 0 || !out.Rotation.known && spins

	const invalidValue = 0xff // unlike 0, it cannot pass for a life that is used up
	var attributes []fact.Attribute
	for _, a := range out.Attributes.Table {
		// smartctl knows of drives whose normalised values mean nothing.
		notFailing := a.WhenFailed != nil && (*a.WhenFailed == "" || *a.WhenFailed == "past")
		if !a.Value.known || notFailing {
			a.Threshold = number{}
		}
		if !a.Value.known {
			a.Value.value = invalidValue
		}
		attributes = append(attributes, fact.Attribute{
			ID: a.ID.byte(), Name: clip(a.Name), PreFail: a.Flags.PreFail,
			Current: a.Value.byte(), Threshold: a.Threshold.byte(), Raw: a.Raw.Value.value,
		})
	}
	reported := r.Temperature
	TakeAttributes(r, attributes)
	r.Temperature = cmp.Or(reported, r.Temperature)
	out.weighUsage(r, attributes)
}

// weighUsage prefers the drive's own figures to smartctl's summaries, which repeat a
// statistic or an attribute unchecked. A SCSI or NVMe drive has only the summaries here.
func (out *smartctlOutput) weighUsage(r *fact.Report, attributes []fact.Attribute) {
	var stats statistics
	for _, page := range out.Statistics.Pages {
		for _, entry := range page.Table {
			if entry.Value.known {
				stats.take(statistic{page.Number.value, entry.Offset.value}, entry.Value.value)
			}
		}
	}
	// Without the statistic the summary is attribute 9, whose unit smartctl knows.
	if !stats.hours.Known && out.PowerOn.Hours.known {
		r.PowerOnHours = hours(out.PowerOn.Hours.value)
	}
	if !stats.wear.Known && len(attributes) == 0 {
		stats.wear = out.EnduranceUsed.Percent.gauge()
	}
	takeUsage(r, attributes, stats, max(out.Block.value, ataSector))
}

func (out *smartctlOutput) takeSCSI(r *fact.Report) {
	// smartctl says "not passed" for a warning too.
	takeException(r, out.Status.SCSI.ASC.byte(), out.Status.SCSI.ASCQ.byte())
	if r.ASC == fact.ASCWarning {
		r.Verdict = fact.Passed
	}
	count := func(c fact.Counter, numbers ...number) {
		for _, n := range numbers {
			if n.known {
				r.Count(c, n.value)
			}
		}
	}
	count(fact.Reallocated, out.GrownDefects)
	count(fact.Pending, out.PendingDefects.Count)
	count(fact.Uncorrectable, out.Errors.Read.Uncorrected, out.Errors.Write.Uncorrected, out.Errors.Verify.Uncorrected)
	if out.Endurance.known {
		r.Wear = out.Endurance.gauge()
	}
}

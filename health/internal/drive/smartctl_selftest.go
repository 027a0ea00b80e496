package drive

import (
	"encoding/json"
	"fmt"
)

type smartctlATATests struct {
	Table []struct {
		Type   coded  `json:"type"`
		Status coded  `json:"status"`
		Hours  number `json:"lifetime_hours"`
	} `json:"table"`
}

// smartctlTestLogs holds the logs that smartctl gives as tables.
type smartctlTestLogs struct {
	ATA struct {
		Standard smartctlATATests `json:"standard"`
		Extended smartctlATATests `json:"extended"`
	} `json:"ata_smart_self_test_log"`
	NVMe struct {
		Table []struct {
			Code   coded  `json:"self_test_code"`
			Result coded  `json:"self_test_result"`
			Hours  number `json:"power_on_hours"`
		} `json:"table"`
	} `json:"nvme_self_test_log"`
}

type smartctlSCSITest struct {
	Code   coded `json:"code"`
	Result coded `json:"result"`
	Time   struct {
		Hours number `json:"hours"`
	} `json:"power_on_time"`
}

// smartctlSelfTests gives the self-tests in one report, newest first.
func smartctlSelfTests(report []byte) ([]selfTest, error) {
	var logs smartctlTestLogs
	if err := json.Unmarshal(report, &logs); err != nil {
		return nil, err
	}
	ata := logs.ATA.Extended.Table
	if len(ata) == 0 {
		ata = logs.ATA.Standard.Table
	}
	var tests []selfTest
	for _, t := range ata {
		tests = append(tests, ataSelfTest(t.Type.Value.byte(), t.Status.Value.byte(), t.Hours.value))
	}
	for _, t := range logs.NVMe.Table {
		tests = append(tests, nvmeSelfTest(t.Code.Value.byte(), t.Result.Value.byte(), t.Hours.value))
	}
	if len(tests) > 0 {
		return tests, nil
	}
	return smartctlSCSITests(report)
}

// smartctlSCSITests collects the entries of a SCSI log, each of which has a key of its own.
func smartctlSCSITests(report []byte) ([]selfTest, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(report, &fields); err != nil {
		return nil, err
	}
	var tests []selfTest
	for i := range maxSCSISelfTests {
		entry, ok := fields[fmt.Sprintf("scsi_self_test_%d", i)]
		if !ok {
			continue
		}
		var t smartctlSCSITest
		if err := json.Unmarshal(entry, &t); err != nil {
			return nil, err
		}
		if t.Result.Value.known {
			tests = append(tests, scsiSelfTest(t.Code.Value.byte(), t.Result.Value.byte(), t.Time.Hours.value))
		}
	}
	return tests, nil
}

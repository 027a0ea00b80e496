package drive

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/health/internal/fact"
)

type outcome int

const (
	passes outcome = iota
	aborts
	fails
)

type testRun struct {
	kind    testKind
	outcome outcome
}

// testLog is one way in which a self-test log reaches the decoders.
type testLog struct {
	// codes is by testKind, and results by outcome.
	codes, results [3]byte
	// read takes pairs of a code and a result, newest first.
	read func(entries [][2]byte) (*fact.Report, error)
}

func jsonTable(frame, entry string) func([][2]byte) (*fact.Report, error) {
	return func(entries [][2]byte) (*fact.Report, error) {
		var rows []string
		for i, e := range entries {
			rows = append(rows, fmt.Sprintf(entry, e[0], e[1], i))
		}
		return DecodeSmartctl(fmt.Appendf(nil, `{"smart_status":{"passed":true},`+frame+`} stray text`, strings.Join(rows, ",")))
	}
}

func testLogs() map[string]testLog {
	ataCodes, ataResults := [3]byte{0x04, 0x01, 0x82}, [3]byte{0x00, 0x29, 0x79}
	scsiCodes, scsiResults := [3]byte{0, 5, 2}, [3]byte{0, 2, 7}
	nvmeCodes, nvmeResults := [3]byte{0xe, 1, 2}, [3]byte{0, 2, 7}
	const ataEntry = `{"type":{"value":%[1]d},"status":{"value":%[2]d}}`
	return map[string]testLog{
		"ATA": {ataCodes, ataResults, func(entries [][2]byte) (*fact.Report, error) {
			slots := map[int][2]byte{}
			for i, e := range entries {
				slots[(22-i)%21+1] = e // the newest is in slot 2, so the ring wraps
			}
			disk := sataDisk()
			disk["ata b0 d5"] = reply{data: selfTestLog(2, slots)}
			return readATA(disk, true, noNames)
		}},
		"SCSI": {scsiCodes, scsiResults, func(entries [][2]byte) (*fact.Report, error) {
			var body []byte
			for i, e := range entries {
				body = append(body, 0, byte(i+1), 3, 4, e[0]<<5|e[1], 0, 0, 9)
			}
			disk := sasDisk()
			disk["log 10 00"] = logReply(0x10, 0, body...)
			return readSCSI(disk, true)
		}},
		"NVMe": {nvmeCodes, nvmeResults, func(entries [][2]byte) (*fact.Report, error) {
			var statuses []byte
			for _, e := range entries {
				statuses = append(statuses, e[0]<<4|e[1])
			}
			disk := nvmeDisk()
			disk["nvme 06"] = nvmeSelfTestLog(statuses...)
			return readNVMe(disk)
		}},
		"smartctl, ATA":          {ataCodes, ataResults, jsonTable(`"ata_smart_self_test_log":{"standard":{"table":[%s]}}`, ataEntry)},
		"smartctl, ATA extended": {ataCodes, ataResults, jsonTable(`"ata_smart_self_test_log":{"extended":{"table":[%s]}}`, ataEntry)},
		"smartctl, SCSI":         {scsiCodes, scsiResults, jsonTable(`%s`, `"scsi_self_test_%[3]d":{"code":{"value":%[1]d},"result":{"value":%[2]d}}`)},
		"smartctl, NVMe": {nvmeCodes, nvmeResults, jsonTable(`"nvme_self_test_log":{"table":[%s]}`,
			`{"self_test_code":{"value":%[1]d},"self_test_result":{"value":%[2]d}}`)},
	}
}

func TestFailedSelfTestStandsUntilOneAsThoroughPasses(t *testing.T) {
	for name, c := range map[string]struct {
		newestFirst []testRun
		stands      bool
	}{
		"nothing since":                {[]testRun{{shortTest, fails}}, true},
		"passed only before":           {[]testRun{{shortTest, fails}, {extendedTest, passes}}, true},
		"then aborted":                 {[]testRun{{extendedTest, aborts}, {extendedTest, fails}}, true},
		"short, then aborted":          {[]testRun{{shortTest, aborts}, {shortTest, fails}}, true},
		"extended, then short":         {[]testRun{{shortTest, passes}, {extendedTest, fails}}, true},
		"behind one that is cleared":   {[]testRun{{shortTest, passes}, {shortTest, fails}, {extendedTest, fails}}, true},
		"in the last of twenty":        {append(slices.Repeat([]testRun{{shortTest, passes}}, 19), testRun{extendedTest, fails}), true},
		"another kind, then the same":  {[]testRun{{otherTest, passes}, {shortTest, passes}, {otherTest, fails}}, true},
		"short, then another kind":     {[]testRun{{otherTest, passes}, {shortTest, fails}}, true},
		"short, then short":            {[]testRun{{shortTest, passes}, {shortTest, fails}}, false},
		"every kind, then extended":    {[]testRun{{extendedTest, passes}, {shortTest, fails}, {extendedTest, fails}, {otherTest, fails}}, false},
		"aborted, and it never failed": {[]testRun{{extendedTest, aborts}}, false},
	} {
		for source, log := range testLogs() {
			var entries [][2]byte
			for _, run := range c.newestFirst {
				entries = append(entries, [2]byte{log.codes[run.kind], log.results[run.outcome]})
			}
			if got, err := log.read(entries); err != nil || (got.SelfTest != "") != c.stands {
				t.Errorf("%s, by %s: %+v, %v", name, source, got, err)
			}
		}
	}
}

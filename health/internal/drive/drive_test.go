package drive

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// recording is a drive that answers from bytes, keyed as commandName does.
type recording map[string]reply

func commandName(cdb []byte) string {
	switch cdb[0] {
	case 0x85:
		if cdb[14] == ataReadLogExt {
			return fmt.Sprintf("gpl %02x %02x", cdb[8], cdb[10])
		}
		return fmt.Sprintf("ata %02x %02x", cdb[14], cdb[4])
	case 0x4d:
		return fmt.Sprintf("log %02x %02x", cdb[2]&0x3f, cdb[3])
	default:
		return fmt.Sprintf("op %02x", cdb[0])
	}
}

func (r recording) scsi(cdb []byte, size int) (reply, error) {
	answer, ok := r[commandName(cdb)]
	if !ok {
		return reply{sense: fixedSense(5, 0x20, 0)}, nil
	}
	answer.data = answer.data[:min(size, len(answer.data))]
	return answer, nil
}

func (r recording) nvmeLog(page uint8, _ int) ([]byte, error) {
	return r[fmt.Sprintf("nvme %02x", page)].data, nil
}

func (r recording) nvmeController() ([]byte, error) { return r["nvme identify"].data, nil }

func fixedSense(key, asc, ascq byte) sense {
	return sense{0: 0x70, 2: key, 7: 10, 12: asc, 13: ascq, 17: 0}
}

func registerSense(count, mid, high byte) sense {
	return sense{0x72, 1, 0, 0x1d, 0, 0, 0, 14, 9, 12, 0, 0, 0, count, 0, 0, 0, mid, 0, high, 0, 0x50}
}

// abortedSense has the error bit set in the status register.
func abortedSense(mid, high byte) sense {
	s := registerSense(0, mid, high)
	s[21] |= 1
	return s
}

func wantReport(t *testing.T, got *fact.Report, err error, want *fact.Report) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("report (-want +got):\n%s", diff)
	}
}

// wantFault requires an error that does not pass for a lack of SMART.
func wantFault(t *testing.T, got *fact.Report, err error, words string) {
	t.Helper()
	if got != nil || err == nil || errors.Is(err, fact.ErrUnsupported) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %+v and %v, want an error about %q", got, err, words)
	}
}

func TestMissingCapabilityIsNamed(t *testing.T) {
	if err := ioctlError(unix.EACCES, "CAP_SYS_ADMIN"); !strings.Contains(err.Error(), "CAP_SYS_ADMIN") {
		t.Errorf("%v does not name the fix", err)
	}
}

func nvmePage() []byte {
	return []byte{0: 0x05, 1: 0x3b, 2: 0x01, 3: 4, 4: 10, 5: 113, 48: 3, 128: 0x10, 129: 0x27, 160: 0x59, 161: 0x08, 176: 99, 511: 0}
}

// nvmeSelfTestLog takes status bytes, newest first. The other entries are unused.
func nvmeSelfTestLog(statuses ...byte) reply {
	log := make([]byte, 4)
	for _, status := range append(statuses, bytes.Repeat([]byte{0x0f}, 20-len(statuses))...) {
		log = append(log, []byte{0: status, 4: 0x84, 5: 0x03, 27: 0}...)
	}
	return reply{data: log}
}

func nvmeDisk() recording {
	controller := []byte{256: 0x10, 4095: 0}
	copy(controller[64:], "FW 1.2  ")
	return recording{"nvme 02": {data: nvmePage()}, "nvme identify": {data: controller}, "nvme 06": nvmeSelfTestLog(0x10, 0x21, 0x27)}
}

func TestNVMeSelfTestLogWithNoFailure(t *testing.T) {
	for name, change := range map[string]recording{
		"aborted":              {"nvme 06": nvmeSelfTestLog(0x21, 0x12, 0x28)},
		"never run":            {"nvme 06": nvmeSelfTestLog()},
		"the drive has no log": {"nvme identify": {data: make([]byte, 4096)}},
		"cut short":            {"nvme 06": {data: []byte{0, 0, 0, 0, 0x27}}},
	} {
		disk := nvmeDisk()
		maps.Copy(disk, change)
		if got, err := readNVMe(disk); err != nil || got.SelfTest != "" {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestNVMe(t *testing.T) {
	got, err := readNVMe(nvmeDisk())
	wantReport(t, got, err, &fact.Report{
		NVMe: true, Warning: 5, Temperature: known(42), Spare: known(4), SpareThreshold: known(10), Wear: known(113),
		Firmware: "FW 1.2", PowerOnHours: known(10000), BytesWritten: 1_536_000, SelfTest: "one or more segments, at 900 power-on hours",
		Counters: map[fact.Counter]int64{fact.Uncorrectable: 2137},
	})
	if got, err := decodeNVMe([]byte{168: 1, 511: 0}); err != nil || got.Temperature.Known || got.Counters[fact.Uncorrectable] <= 0 {
		t.Errorf("0 K and 2^64 errors gave %+v, %v", got, err)
	}
	if _, err := decodeNVMe(make([]byte, 512)); !errors.Is(err, fact.ErrUnsupported) {
		t.Errorf("an empty log gave %v", err)
	}
	got, err = decodeNVMe(nvmePage()[:511])
	wantFault(t, got, err, "511 bytes")
	got, err = decodeNVMe(bytes.Repeat([]byte{0xff}, 512))
	wantFault(t, got, err, "all ones")
	wantFault(t, nil, nvmeError(nvmeadmin.StatusError(0x4006)), "0x006")
	if nvmeError(nil) != nil || !errors.Is(nvmeError(nvmeadmin.StatusError(0x4109)), fact.ErrUnsupported) {
		t.Error("success, or an invalid log page, is misread")
	}
}

func summed(entries ...[]byte) []byte {
	page := make([]byte, 512)
	copy(page[2:], slices.Concat(entries...))
	return resum(page)
}

func resum(page []byte) []byte {
	page[511] = 0
	for _, b := range page[:511] {
		page[511] -= b
	}
	return page
}

func attributeEntry(id, flags, current byte, raw uint64) []byte {
	return binary.LittleEndian.AppendUint64([]byte{id, flags, 0, current, current}, raw)[:12]
}

func selfTestLog(newest byte, kindsAndStatuses map[int][2]byte) []byte {
	log := make([]byte, 512)
	for slot, test := range kindsAndStatuses {
		copy(log[2+(slot-1)*24:], []byte{test[0], test[1], 0x10, 0x27})
	}
	log[508] = newest
	return resum(log)
}

func sataDisk() recording {
	return recording{
		"ata ec 00": {data: []byte{164: 1, 168: 2, 170: 1, 511: 0}},
		"ata b0 da": {sense: registerSense(0, 0x4f, 0xc2)},
		"ata b0 d0": {data: summed(
			attributeEntry(5, 0x33, 36, 2000<<32|7), make([]byte, 12), attributeEntry(188, 0x32, 100, 4<<32|4<<16|4),
			attributeEntry(194, 0x22, 41, 18<<32|41), attributeEntry(197, 0x12, 100, 70000), attributeEntry(198, 0x10, 100, 55),
		)},
		"ata b0 d1": {data: summed([]byte{188, 0, 11: 0}, []byte{5, 36, 11: 0})},
		"ata b0 d5": {data: selfTestLog(1, map[int][2]byte{1: {1, 0x00}, 21: {2, 0x79}})},
	}
}

// sataSSD has sectors of 4 KiB, and device statistics.
func sataSSD() recording {
	disk := sataDisk()
	identity := []byte{164: 1, 168: 0x20, 170: 1, 213: 0x50, 235: 0x08, 511: 0}
	copy(identity[46:], "VS0TB1Q6")
	maps.Copy(disk, recording{
		"ata ec 00": {data: identity},
		"ata b0 d0": {data: summed(attributeEntry(9, 0x32, 99, 7<<32|1200))},
		"gpl 00 00": {data: []byte{0: 1, 8: 8, 511: 0}},
		"gpl 04 00": {data: []byte{0: 1, 8: 3, 9: 0, 10: 1, 11: 7, 511: 0}},
		"gpl 04 01": {data: []byte{0: 1, 2: 1, 0x10: 99, 0x17: 0x80, 0x18: 5, 0x1f: 0xc0, 511: 0}},
		"gpl 04 07": {data: []byte{0: 1, 2: 7, 8: 112, 15: 0xe0, 511: 0}},
	})
	return disk
}

func TestATADeviceStatistics(t *testing.T) {
	got, err := readATA(sataSSD(), false, noNames)
	// The statistic for the hours is not marked valid, so the attribute stands.
	wantReport(t, got, err, &fact.Report{Verdict: fact.Passed, Firmware: "SVT01B6Q", Wear: known(112), PowerOnHours: known(1200), BytesWritten: 5 * 4096})
	for name, change := range map[string]recording{
		"no such log":      {"gpl 00 00": {data: make([]byte, 512)}},
		"page not listed":  {"gpl 04 00": {data: []byte{8: 2, 9: 0, 10: 1, 11: 7, 511: 0}}},
		"another page":     {"gpl 04 07": {data: []byte{2: 1, 8: 112, 15: 0xe0, 511: 0}}},
		"the read aborted": {"gpl 04 07": {sense: fixedSense(0xb, 0, 0)}},
	} {
		disk := sataSSD()
		maps.Copy(disk, change)
		if got, err := readATA(disk, false, noNames); err != nil || got.Wear.Known {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func noNames(string) (map[uint8]string, error) { return nil, errors.New("refused") }

func TestATA(t *testing.T) {
	got, err := readATA(sataDisk(), true, func(string) (map[uint8]string, error) {
		return map[uint8]string{5: "Reallocated_Sector_Ct", 198: "Host_Reads_GiB"}, nil
	})
	wantReport(t, got, err, &fact.Report{
		Rotational: true, Verdict: fact.Passed, Temperature: known(41), SelfTest: "read element, at 10000 power-on hours",
		Tripped:  []fact.Attribute{{ID: 5, Name: "Reallocated_Sector_Ct", PreFail: true, Current: 36, Threshold: 36, Raw: 2000<<32 | 7}},
		Counters: map[fact.Counter]int64{fact.Reallocated: 7, fact.CommandTimeouts: 4, fact.Pending: 70000},
	})
}

func TestAttributesAreCountedByTheirNames(t *testing.T) {
	for id, names := range map[uint8]map[string]bool{
		5:   {"Retried_Blk_Ct": true, "Retired_Block_Count": true, "New_Bad_Blk_Count": true},
		187: {"Reported_UE_Counts": true, "Total_Unc_NAND_Reads": true, "Unknown_JMF_Attribute": false},
		197: {"Total_Pending_Sectors": true, "Not_In_Use": false, "ECC_Error_Count": false},
		198: {"Offline_UErr_Media_Scan": true, "Host_Reads_GiB": false, "Read_Sectors_Tot_Ct": false},
	} {
		for name, counted := range names {
			var r fact.Report
			if TakeAttributes(&r, []fact.Attribute{{ID: id, Name: name, Raw: 9}}); (r.Counters[counterAttributes[id].counter] == 9) != counted {
				t.Errorf("attribute %d named %s gave %v", id, name, r.Counters)
			}
		}
	}
}

func TestATACommandBytes(t *testing.T) {
	for want, got := range map[string][]byte{
		"85062c00da00000000004f00c200b000": ataCommand(ataSMART, smartReturnStatus, 0, false),
		"85090e00000001000400070000002f00": readLogCommand(logStatistics, statisticsSolidState),
		"85062c0000000000000000000000e500": ataCommand(ataCheckPowerMode, 0, 0, false),
		"85080e00d500010006004f00c200b000": ataCommand(ataSMART, smartReadLog, smartSelfTestLog, true),
	} {
		if fmt.Sprintf("%x", got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

func TestATAFaults(t *testing.T) {
	corrupt := sataDisk()["ata b0 d0"].data
	corrupt[7]++
	for words, change := range map[string]recording{
		"checksum":      {"ata b0 d0": {data: corrupt}},
		"100 bytes":     {"ata b0 d0": {data: corrupt[:100]}},
		"sense key 0xb": {"ata ec 00": {sense: fixedSense(0xb, 0, 0)}},
		"switched off":  {"ata ec 00": {data: []byte{164: 1, 511: 0}}},
		"all ones":      {"ata ec 00": {data: bytes.Repeat([]byte{0xff}, 512)}},
	} {
		disk := sataDisk()
		for name, answer := range change {
			disk[name] = answer
		}
		got, err := readATA(disk, true, noNames)
		wantFault(t, got, err, words)
	}
	disk := sataDisk()
	disk["ata b0 d0"], disk["ata b0 da"] = reply{data: corrupt}, reply{sense: registerSense(0, 0xf4, 0x2c)}
	if got, err := readATA(disk, true, noNames); err != nil || got.Verdict != fact.Failing {
		t.Errorf("a corrupt page hid the verdict: %+v, %v", got, err)
	}
	if _, err := readATA(recording{"ata ec 00": {data: make([]byte, 512)}}, true, noNames); !errors.Is(err, fact.ErrUnsupported) {
		t.Errorf("a drive without SMART gave %v", err)
	}
}

func TestATAVerdictThatIsMissingIsSaid(t *testing.T) {
	for name, c := range map[string]struct {
		change recording
		gap    string
	}{
		"aborted":                   {recording{"ata b0 da": {sense: abortedSense(0x4f, 0xc2)}}, "aborted"},
		"a transport error":         {recording{"ata b0 da": {sense: fixedSense(0xb, 0x47, 0)}}, "sense key 0xb"},
		"no registers":              {recording{"ata b0 da": {}}, ""},
		"no registers or threshold": {recording{"ata b0 da": {}, "ata b0 d1": {}}, "neither"},
	} {
		disk := sataDisk()
		maps.Copy(disk, c.change)
		got, err := readATA(disk, true, noNames)
		if err != nil || len(got.Counters) == 0 || !strings.Contains(got.Gap, c.gap) || (got.Gap == "") != (c.gap == "") {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestATARegisters(t *testing.T) {
	for name, c := range map[string]struct {
		sense   sense
		verdict fact.Verdict
		standby bool
	}{
		"descriptor":       {registerSense(0xff, 0xf4, 0x2c), fact.Failing, false},
		"second":           {slices.Insert(registerSense(0, 0x4f, 0xc2), 8, 0x80, 2, 0, 0), fact.Passed, true},
		"fixed":            {sense{0: 0xf0, 2: 1, 4: 0x50, 6: 1, 10: 0xf4, 11: 0x2c, 13: 0x1d}, fact.Failing, true},
		"idle":             {registerSense(0x80, 0, 0), fact.NoVerdict, false},
		"aborted":          {abortedSense(0xf4, 0x2c), fact.NoVerdict, false},
		"cut short":        {registerSense(0, 0xf4, 0x2c)[:21], fact.NoVerdict, false},
		"no sense":         {nil, fact.NoVerdict, false},
		"refused, all nil": {fixedSense(5, 0x20, 0), fact.NoVerdict, false},
	} {
		disk := recording{"ata b0 da": {sense: c.sense}, "ata e5 00": {sense: c.sense}}
		verdict, _ := ataVerdict(disk)
		if standby := errors.Is(ataAwake(disk), fact.ErrStandby); verdict != c.verdict || standby != c.standby {
			t.Errorf("%s: verdict %d, standby %t", name, verdict, standby)
		}
	}
}

func logReply(page, subpage byte, body ...byte) reply {
	return reply{data: append([]byte{page, subpage, 0, byte(len(body))}, body...)}
}

func sasDisk() recording {
	return recording{
		"log 00 00": logReply(0x00, 0, 0x00, 0x02, 0x03, 0x0d, 0x10, 0x11, 0x15, 0x2f),
		"log 2f 00": logReply(0x2f, 0, 0, 0, 3, 3, 0, 0, 30),
		"log 02 00": logReply(0x02, 0, 0, 3, 2, 1, 99, 0, 6, 2, 2, 0x02, 0x17),
		"log 03 00": logReply(0x03, 0, 0, 6, 2, 8, 0, 0, 0, 0, 0, 0, 0, 1),
		"log 0d 00": logReply(0x0d, 0, 0, 0, 3, 2, 0, 38, 0, 1, 3, 2, 0, 65),
		"log 10 00": logReply(0x10, 0, 0, 1, 3, 4, 0x20, 0, 0, 9, 0, 2, 3, 4, 0x47, 0, 0, 8),
		"log 11 00": logReply(0x11, 0, 0, 1, 3, 4, 0, 0, 0, 12),
		"log 15 00": logReply(0x15, 0, 0, 0, 3, 4, 0, 0, 0x17, 0x70),
		"log 15 01": logReply(0x55, 1, 0, 0, 3, 4, 0, 0, 0, 2),
		"op 03":     {data: fixedSense(0, 0, 0)},
		"op b7":     {data: []byte{0, 0x0c, 0, 0, 0, 0, 0x08, 0x20}},
	}
}

func TestSCSI(t *testing.T) {
	got, err := readSCSI(sasDisk(), true)
	wantReport(t, got, err, &fact.Report{
		Rotational: true, Verdict: fact.Passed, Temperature: known(38), TemperatureLimit: known(65), Wear: known(12), PowerOnHours: known(100),
		SelfTest: "result 7, at 8 power-on hours", Counters: map[fact.Counter]int64{fact.Uncorrectable: 536, fact.Reallocated: 260, fact.Pending: 2},
	})
	if _, err := readSCSI(recording{"op 03": {data: fixedSense(0, 0, 0)}}, true); !errors.Is(err, fact.ErrUnsupported) {
		t.Errorf("a virtual disk gave %v", err)
	}
}

func TestSCSIPredictionIsHeardWhereverItComes(t *testing.T) {
	for name, answer := range map[string]reply{
		"log 2f 00": logReply(0x2f, 0, 0, 0, 3, 2, 0x5d, 0x10),
		"op 03":     {data: fixedSense(0, 0x5d, 0x10)},
		"log 03 00": {sense: fixedSense(6, 0x5d, 0x10)},
	} {
		disk := sasDisk()
		disk[name] = answer
		if got, err := readSCSI(disk, true); err != nil || got.Verdict != fact.Failing || got.ASCQ != 0x10 {
			t.Errorf("by %s: %+v, %v", name, got, err)
		}
	}
}

func TestSCSIFaults(t *testing.T) {
	for words, answer := range map[string]reply{
		"another page":  logReply(0x02, 0),
		"short":         {data: []byte{3}},
		"6 of 16 bytes": {data: sasDisk()["log 03 00"].data[:6]},
		"sense key 0x4": {sense: fixedSense(4, 0x44, 0)},
		"format 0x7f":   {sense: sense{0x7f}},
	} {
		disk := sasDisk()
		disk["log 03 00"] = answer
		got, err := readSCSI(disk, true)
		wantFault(t, got, err, words)
	}
}

func TestSCSIStandby(t *testing.T) {
	if err := scsiAwake(recording{}); !errors.Is(err, fact.ErrUnsupported) {
		t.Errorf("a disk that refuses the question gave %v", err)
	}
	for codes, want := range map[[3]byte]bool{{0, 0x5e, 2}: true, {0, 0x5e, 0x0a}: true, {2, 4, 2}: true, {0, 0x5e, 1}: false, {}: false} {
		if got := errors.Is(scsiAwake(recording{"op 03": {data: fixedSense(codes[0], codes[1], codes[2])}}), fact.ErrStandby); got != want {
			t.Errorf("%x gave %t", codes, got)
		}
	}
}

func checkSane(t *testing.T, r *fact.Report, err error) {
	t.Helper()
	if r == nil && err == nil {
		t.Fatal("neither a report nor an error")
	}
	if r == nil {
		return
	}
	for counter, value := range r.Counters {
		if value < 0 {
			t.Errorf("%s is %d", counter, value)
		}
	}
	if r.Wear.Value < 0 || r.Wear.Value > 255 || r.Temperature.Value < 0 || r.Temperature.Value >= 200 || r.Size < 0 || r.BytesWritten < 0 || r.PowerOnHours.Value < 0 {
		t.Errorf("out of range: %+v", r)
	}
}

func FuzzNVMe(f *testing.F) {
	fuzzReplies(f, nvmeDisk, func(disk recording) (*fact.Report, error) { return readNVMe(disk) })
}

// fuzzReplies replaces one reply of a sound drive.
func fuzzReplies(f *testing.F, sound func() recording, read func(recording) (*fact.Report, error)) {
	for name, answer := range sound() {
		f.Add(name, answer.data, []byte(answer.sense))
	}
	f.Fuzz(func(t *testing.T, name string, data, senseData []byte) {
		disk := sound()
		if data = slices.Clone(data); len(data) == 512 {
			resum(data) // or hardly any input would pass the checksum
		}
		disk[name] = reply{data, senseData}
		r, err := read(disk)
		checkSane(t, r, err)
	})
}

func FuzzATA(f *testing.F) {
	withSelfTests := func() recording {
		disk := sataSSD()
		disk["ata ec 00"].data[168] |= 2
		return disk
	}
	fuzzReplies(f, withSelfTests, func(disk recording) (*fact.Report, error) { return readATA(disk, false, noNames) })
}

func FuzzSCSI(f *testing.F) {
	fuzzReplies(f, sasDisk, func(disk recording) (*fact.Report, error) { return readSCSI(disk, scsiAwake(disk) == nil) })
}

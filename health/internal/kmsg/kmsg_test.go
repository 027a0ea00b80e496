package kmsg

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var lines = map[string]Record{
	"nvme2c5n1: Read(0x2) @ LBA 0, 8 blocks, Access Denied (sct 0x2 / sc 0x86) DNR ":                  {Kind: DenialStatus, Device: "nvme2n1"},
	"nvme0n1: I/O Cmd(0x2) @ LBA 500000, 8 blocks, I/O Error (sct 0x2 / sc 0x81) ":                    {Kind: FaultStatus, Device: "nvme0n1"},
	"I/O error, dev sda, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2":                    {Kind: IOError, Device: "sda", Sector: 8},
	"blk_update_request: I/O error, dev sdab, sector 9":                                               {Kind: IOError, Device: "sdab", Sector: 9},
	"print_req_error: critical medium error, dev sdc, sector 4656 flags 0":                            {Kind: MediumError, Device: "sdc", Sector: 4656},
	"critical medium error, dev nvme1c3n2, sector 6 op 0x1:(WRITE) flags 0x8800":                      {Kind: MediumError, Device: "nvme1n2", Sector: 6},
	"I/O error, dev loop3, sector 0 op 0x9:(WRITE_ZEROES) flags 0x8000000":                            {Device: "loop3"},
	"critical target error, dev sda, sector 0 op 0x3:(DISCARD) flags 0x0":                             {Device: "sda"},
	"print_req_error: critical target error, dev sda, sector 0":                                       {Kind: TargetError, Device: "sda"},
	"critical space allocation error, dev sda, sector 0 op 0x1:(WRITE)":                               {Device: "sda"},
	"sd 7:0:0:0: [sdc] tag#10 Sense Key : Medium Error [current] \n SUBSYSTEM=scsi":                   {Kind: MediumSense, Device: "sdc"},
	"sd 7:0:0:0: [sdc] tag#10 Sense Key : Recovered Error [current] ":                                 {},
	"nvme nvme1: I/O 320 (I/O Cmd) QID 1 timeout, aborting":                                           {Kind: Timeout, Device: "nvme1"},
	"nvme nvme1: I/O tag 3 (1003) opcode 0x2 (Read) QID 1 timeout, aborting req_op:READ(0) size:4096": {Kind: Timeout, Device: "nvme1"},
	"nvme nvme1: I/O 4 QID 0 timeout, reset controller":                                               {},
	"nvme nvme0: pci function 0000:01:00.0":                                                           {Kind: Attached, Device: anyNVMe},
	"virtio_blk virtio1: [vdb] 2048 512-byte logical blocks (1.05 MB/1.00 MiB)":                       {Kind: Attached, Device: "vdb"},
	"audit: name=x: critical medium error, dev sda, sector 8 op 0x0:(READ)":                           {},
	"cat: attempt to access beyond end of device\\x0acritical medium error, dev a, sector 1":          {},
}

func TestParse(t *testing.T) {
	for line, want := range lines {
		want.Seq, want.Uptime = 501, 64*time.Second
		if got, ok := Parse("3,501,64000000,-,caller=T1;" + line + "\n"); !ok || got != want {
			t.Errorf("%q gave %+v, want %+v", line, got, want)
		}
		if got, _ := Parse("11,501,64000000,-;" + line); got.Kind != Other {
			t.Errorf("%q was believed from user space", line)
		}
	}
	for _, junk := range []string{"", " DEVICE=b8:0", "3,1;x", "3,x,1,-;x", "3,1,99999999999999999999,-;x"} {
		if _, ok := Parse(junk); ok {
			t.Errorf("%q passed for a record", junk)
		}
	}
}

func logOf(lines ...string) *Log {
	l := new(Log)
	for i, line := range lines {
		r, _ := Parse(fmt.Sprintf("3,%d,1,-;%s", i+1, line))
		l.add(r)
	}
	return l
}

func TestMediumErrorOfLibataIsKnownByItsSenseAndSurvivesAFlood(t *testing.T) {
	const plain = "I/O error, dev sda, sector 8 op 0x0:(READ)"
	flood := strings.Split(strings.Repeat(plain+"\n", 1000), "\n")
	l := logOf(append([]string{"sd 0:0:0:0: [sda] tag#5 Sense Key : Medium Error [current]", "sd 0:0:0:0: [sda] tag#5 CDB: Read(10)"}, flood...)...)
	faults := l.Faults("sda", 0, l.Poll())
	if len(faults) != perDevice || faults[0].Kind != MediumError || faults[0].Sector != 8 || faults[1].Kind != IOError {
		t.Errorf("%d faults, beginning with %+v", len(faults), faults[:2])
	}
}

func TestErrorIsReadInTheLightOfTheDrivesReason(t *testing.T) {
	const (
		locked, bad   = "nvme0n1: I/O Cmd(0x2) @ LBA 0, 8 blocks, I/O Error (sct 0x2 / sc 0x86) DNR", "nvme0n1: I/O Cmd(0x2) @ LBA 0, 8 blocks, I/O Error (sct 0x2 / sc 0x81)"
		medium        = "critical medium error, dev nvme0n1, sector 0 op 0x0:(READ)"
		sense, target = "sd 0:0:0:0: [sda] tag#1 Sense Key : ", "print_req_error: critical target error, dev sda, sector 8"
	)
	for name, c := range map[string]struct {
		lines []string
		want  []Kind
	}{
		"a locked drive, with one status dropped": {[]string{locked, medium, medium}, []Kind{Denied, Denied}},
		"a bad sector after it was unlocked":      {[]string{locked, medium, bad, medium}, []Kind{Denied, MediumError}},
		"a hardware error before Linux 5.3":       {[]string{sense + "Hardware Error [current]", target, target}, []Kind{IOError}},
		"the same with no names for sense keys":   {[]string{sense + "0x4 [current]", target}, []Kind{IOError}},
		"a refused discard before Linux 5.3":      {[]string{sense + "Illegal Request [current]", target}, nil},
	} {
		l := logOf(c.lines...)
		faults := append(l.Faults("sda", 0, l.Poll()), l.Faults("nvme0n1", 0, l.Poll())...)
		if !slices.EqualFunc(faults, c.want, func(r Record, kind Kind) bool { return r.Kind == kind && !r.Unexplained }) {
			t.Errorf("%s: got %+v, want the kinds %v", name, faults, c.want)
		}
	}
}

func TestPastOfAReusedNameIsBehindTheHorizon(t *testing.T) {
	l := logOf("x", "sd 0:0:0:0: [sda] Attached SCSI disk", "nvme nvme3: rescanning namespaces.", "I/O error, dev loop0, sector 0", "x")
	for name, want := range map[string]uint64{"sdb": 0, "sda": 2, "nvme0n1": 3, "loop0": 5} {
		if got := l.Horizon(name); got != want {
			t.Errorf("%s: %d, want %d", name, got, want)
		}
	}
}

func TestPollReadsOnFromWhereItStopped(t *testing.T) {
	path := t.TempDir() + "/kmsg"
	var l Log
	if err := l.Open(path); err == nil {
		t.Error("opened what is not there")
	}
	file, err := os.Create(path)
	if err != nil || l.Open(path) != nil {
		t.Fatal("cannot open the recording", err)
	}
	defer l.Close()
	for seq := uint64(1); seq <= 3; seq++ {
		if _, err := fmt.Fprintf(file, "3,%d,1,-;I/O error, dev sda, sector 8\n", seq); err != nil || l.Poll() != seq || len(l.Faults("sda", 0, seq)) != int(seq) {
			t.Fatalf("record %d: %v, %v", seq, l.Faults("sda", 0, seq), err)
		}
	}
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
}

func FuzzParse(f *testing.F) {
	for line := range lines {
		f.Add("3,1,1,-;" + line)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		r, _ := Parse(raw)
		if r.Uptime < 0 || len(r.Device) > 32 || r.Kind != Other && r.Device == "" {
			t.Errorf("got %+v", r)
		}
		new(Log).add(r)
	})
}

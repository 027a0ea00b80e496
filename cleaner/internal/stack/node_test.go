package stack

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/discovery"
)

// reply lays out lines as the kernel does after the header of DM_TABLE_STATUS.
func reply(lines ...string) (data []byte) {
	for _, line := range lines {
		kind, words, _ := strings.Cut(line, " ")
		spec := unix.DmTargetSpec{Next: uint32(len(data) + unix.SizeofDmTargetSpec + len(words) + 1)}
		copy(spec.Target_type[:], kind)
		data, _ = binary.Append(data, binary.NativeEndian, spec) // it has a fixed size
		data = append(data, words+"\x00"...)
	}
	return data
}

func TestEachLineOfAReplyIsRead(t *testing.T) {
	data := reply("linear", "thin 1024 1023", "crypt")
	got, err := parseTargets(data, 3)
	if err != nil || got[0].Type != "linear" || !slices.Equal(got[1].Words, []string{"1024", "1023"}) || got[2].Type != "crypt" {
		t.Errorf("the targets are %v: %v", got, err)
	}
	if got, err := parseTargets(data, 4); err == nil {
		t.Errorf("a reply that lacks a line is read as %v", got)
	}
}

// replies answers for a map and for the device below it with raw bytes.
type replies struct {
	fixture
	top                           *device
	count                         int
	status, poolStatus, poolTable []byte
}

func (r replies) Targets(d *device, form Form) ([]Target, error) {
	switch {
	case d == r.top:
		return parseTargets(r.status, r.count)
	case form == Status:
		return parseTargets(r.poolStatus, 1)
	default:
		return parseTargets(r.poolTable, 1)
	}
}

// Whatever the kernel answers, a map is trusted only if all of its targets are direct.
func FuzzMapperReply(f *testing.F) {
	pool, table := reply("thin-pool 0 11/2048 8/16 - rw"), reply("thin-pool 253:0 253:1 128 0 1 skip_block_zeroing")
	for _, line := range []string{"linear", "thin 1024 1023", "mirror 2 8:0 8:16 2/2 1 AA 1 core", "raid raid1 2 AA 2048/2048 idle 0 0 -"} {
		f.Add(uint8(2), reply(line, "linear"), pool, table)
	}
	f.Fuzz(func(t *testing.T, count uint8, status, poolStatus, poolTable []byte) {
		top := &device{Name: "dm-0", Kind: discovery.KindMapper, Size: 1 << 20, Below: []*device{{Name: "dm-1", Kind: discovery.KindMapper}}}
		trust := Judge([]*device{top}, replies{top: top, count: int(count), status: status, poolStatus: poolStatus, poolTable: poolTable})
		targets, _ := parseTargets(status, int(count))
		direct := len(targets) > 0 && !slices.ContainsFunc(targets, func(t Target) bool { return !slices.Contains([]string{"linear", "striped", "multipath"}, t.Type) })
		if direct != (trust.NoDiscard == "") || direct != (trust.NoOffload == "") || trust.Sparse && (len(targets) != 1 || targets[0].Type != "thin") {
			t.Errorf("%v is judged as %+v", targets, trust)
		}
	})
}

// Whatever sysfs says of an array, only a stripe or a concatenation is trusted.
func FuzzArrayState(f *testing.F) {
	f.Add("raid1\n", "0\n", "in_sync,write_mostly\n")
	f.Add("raid0", "", "faulty")
	f.Fuzz(func(t *testing.T, level, degraded, state string) {
		sysfs := fixture{t: t}
		trust := Judge([]*device{sysfs.md(level, degraded, state)}, sysfs)
		direct := strings.Contains(level, "raid0") || strings.Contains(level, "linear")
		if !direct && (trust.NoDiscard == "" || len(trust.Remains) == 0 && !strings.Contains(degraded, "0")) {
			t.Errorf("an array of level %q, degraded %q, is judged as %+v", level, degraded, trust)
		}
	})
}
